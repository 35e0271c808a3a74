package committer

import (
	"fmt"
	"strings"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/iceberg/lineage"
)

// keyConnect starts a summary key of each commit by the Iceberg Kafka Connect
// sink. The control topic and the consumer group follow.
const keyConnect = "kafka.connect.offsets."

// connectSink returns the control topic and group of the sink that made a snapshot, or "".
func connectSink(snapshot *table.Snapshot) string {
	for key := range lineage.Summary(snapshot) {
		if sink, ok := strings.CutPrefix(key, keyConnect); ok {
			return sink
		}
	}
	return ""
}

// lastByConnect returns the ID of the sink's newest snapshot, or -1.
func lastByConnect(meta table.Metadata) int64 {
	for snapshot := range lineage.Of(meta) {
		if connectSink(snapshot) != "" {
			return snapshot.SnapshotID
		}
	}
	return -1
}

// contestedBy returns the halt for a commit by the sink on top of ours, or nil for a nil snapshot.
// As each commit of ours checks its own parent, none but a Move can bury the evidence.
func contestedBy(first *table.Snapshot) error {
	if first == nil {
		return nil
	}
	return unsettled{&checkpoint.Halt{
		Cause: fmt.Sprintf("the Kafka Connect sink (%s) committed snapshot %d after ingest had taken the table over, so records may be in it twice",
			connectSink(first), first.SnapshotID),
		Remedy: "stop the sink, then roll the table back to the snapshot before that one, unless it has expired; " +
			"or keep its rows and choose a position with `ingest offsets set`",
	}}
}

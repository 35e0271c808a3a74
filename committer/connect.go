package committer

import (
	"fmt"
	"strings"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	ice "ingest/internal/iceberg"
)

// keyConnect is the prefix of a summary key that the Iceberg Kafka Connect sink sets on each
// of its snapshots. The rest of the key names the sink's control topic and consumer group.
const keyConnect = "kafka.connect.offsets."

// connectSink returns the control topic and group of the sink that made a snapshot, or "".
func connectSink(snapshot *table.Snapshot) string {
	for key := range ice.Summary(snapshot) {
		if sink, ok := strings.CutPrefix(key, keyConnect); ok {
			return sink
		}
	}
	return ""
}

// lastByConnect returns the ID of the sink's newest snapshot, or -1.
func lastByConnect(head ice.Head) int64 {
	for snapshot := range head.Ancestry() {
		if connectSink(snapshot) != "" {
			return snapshot.SnapshotID
		}
	}
	return -1
}

// connectConflict returns the halt for a snapshot that the sink committed on top of ingest's, or nil if first
// is nil. Every commit of ingest makes this check on its own parent, so only a Move can hide such a snapshot.
func connectConflict(first *table.Snapshot) error {
	if first == nil {
		return nil
	}
	return &checkpoint.Halt{
		Kind: ErrUnsettled,
		Cause: fmt.Sprintf("the Kafka Connect sink (%s) committed snapshot %d after ingest had taken the table over, "+
			"so records may be in it twice",
			connectSink(first), first.SnapshotID),
		Remedy: "stop the sink, then roll the table back to the snapshot before that one, unless it has expired; " +
			"or keep its rows and choose a position with `ingest offsets set`",
	}
}

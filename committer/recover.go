package committer

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/iceberg/lineage"
	"ingest/internal/iceberg/stored"
)

// optionalKeys are copied to the table's properties with the offsets, but a snapshot may lack them.
var optionalKeys = []string{stored.KeyWatermark, stored.KeyEventTimes, stored.KeyReplayed}

// Table properties that say which snapshot the copy was written with.
const (
	keyCopySnapshot = "ingest.offsets.snapshot-id"
	keyCopySequence = "ingest.offsets.sequence-number"
	keyCopyRecords  = "ingest.offsets.total-records"
)

// ErrUnsettled is the halt for a table that was rolled back or replaced in a
// way that leaves no snapshot to say which records it holds.
var ErrUnsettled error = &checkpoint.Halt{
	Cause:  "the table was rolled back or replaced, and no snapshot in its history says which records it holds",
	Remedy: "make a snapshot that ingest wrote current again, or choose a position with `ingest offsets set`",
}

// unsettled is ErrUnsettled with a cause and a remedy of its own.
type unsettled struct{ *checkpoint.Halt }

func (u unsettled) Is(target error) bool { return target == ErrUnsettled }
func (u unsettled) Unwrap() error        { return u.Halt }

// carried is what every snapshot of ours hands on to the next.
type carried struct {
	offsets    checkpoint.Offsets // empty for a table with no position
	watermark  string
	eventTimes string // what the watermark follows from
	replayed   string // the mark of the last Replay
}

// Recover returns the offsets at which the table stands, which are empty if it
// has none. Its error is a *checkpoint.Halt. With ErrUnsettled it also returns
// the last offsets that were ever committed, which the rows may not match.
// It reads no file: Committer.Recover does, and can find more.
func Recover(meta table.Metadata) (checkpoint.Offsets, error) {
	at, err := recoverCarried(meta)
	return at.offsets, err
}

func recoverCarried(meta table.Metadata) (carried, error) {
	properties := meta.Properties()
	if meta.Version() < 2 {
		return carried{}, &checkpoint.Halt{
			Cause:  "the table has Iceberg format version 1",
			Remedy: "upgrade it, in Spark with ALTER TABLE ... SET TBLPROPERTIES ('format-version' = '2')",
		}
	}
	if properties["encryption.key-id"] != "" {
		return carried{}, &checkpoint.Halt{
			Cause:  "the table uses Iceberg's encryption, and ingest would add plain files to it",
			Remedy: "write to a table that relies on the store's own encryption",
		}
	}
	var oldest, byConnect *table.Snapshot
	for oldest = range lineage.Of(meta) {
		if summary := lineage.Summary(oldest); summary[stored.KeyOffsets] != "" {
			at, err := parseCarried(summary)
			if err == nil && properties[stored.KeyOffsets] != summary[stored.KeyOffsets] {
				at = at.afterRollback(properties)
			}
			// A rollback leaves a newer version's copy, which says what is read again.
			return at, cmp.Or(err, stored.Admit(properties), contestedBy(byConnect))
		}
		if connectSink(oldest) != "" {
			byConnect = oldest
		}
	}
	if properties[stored.KeyOffsets] == "" {
		return carried{}, nil
	}
	at, err := parseCarried(properties)
	if err == nil && !descendsFromCopy(meta, oldest) {
		err = ErrUnsettled
	}
	return at, cmp.Or(err, contestedBy(byConnect))
}

func parseCarried(from iceberg.Properties) (carried, error) {
	offsets, err := checkpoint.Parse(from[stored.KeyOffsets])
	return carried{offsets, from[stored.KeyWatermark], from[stored.KeyEventTimes], from[stored.KeyReplayed]}, cmp.Or(stored.Admit(from), err)
}

// addTo is the reverse of parseCarried. It leaves out what is empty.
func (at carried) addTo(summary iceberg.Properties) {
	if len(at.offsets) > 0 {
		summary[stored.KeyOffsets] = at.offsets.String()
	}
	for key, value := range map[string]string{stored.KeyWatermark: at.watermark, stored.KeyEventTimes: at.eventTimes, stored.KeyReplayed: at.replayed} {
		if value != "" {
			summary[key] = value
		}
	}
}

// descendsFromCopy reports whether history agrees that the branch, whose oldest
// retained snapshot is given, grew from the snapshot that wrote the copy.
func descendsFromCopy(meta table.Metadata, oldest *table.Snapshot) bool {
	var id, sequence int64
	properties := meta.Properties()
	if _, err := fmt.Sscan(properties[keyCopySnapshot]+" "+properties[keyCopySequence], &id, &sequence); err != nil {
		return false
	}
	switch {
	case oldest == nil || oldest.SequenceNumber <= sequence:
		return false
	case oldest.ParentSnapshotID == nil:
		// Some engines clear the link to an expired parent. While the copy's
		// snapshot is retained, though, a missing link means REPLACE TABLE.
		// And the very next snapshot must have started from as many rows as it had.
		before, known := recordsBefore(oldest)
		differs := known && properties[keyCopyRecords] != "" && properties[keyCopyRecords] != strconv.FormatInt(before, 10)
		return meta.SnapshotByID(id) == nil && (oldest.SequenceNumber > sequence+1 || !differs)
	case oldest.SequenceNumber == sequence+1:
		return *oldest.ParentSnapshotID == id
	}
	return true
}

// recordsBefore returns the rows in data files of a snapshot's parent, from its own summary.
func recordsBefore(snapshot *table.Snapshot) (records int64, known bool) {
	figure := func(key string) (int64, error) { return strconv.ParseInt(lineage.Summary(snapshot)[key], 10, 64) }
	total, err := figure("total-records")
	added, _ := figure("added-records") // a figure of zero is left out
	deleted, _ := figure("deleted-records")
	return total - added + deleted, err == nil
}

// propertyCopy returns the table properties that mirror snapshot's offsets.
func propertyCopy(snapshot *table.Snapshot) iceberg.Properties {
	summary := lineage.Summary(snapshot)
	if summary[stored.KeyOffsets] == "" {
		return nil
	}
	out := iceberg.Properties{
		stored.KeyOffsets: summary[stored.KeyOffsets],
		keyCopySnapshot:   strconv.FormatInt(snapshot.SnapshotID, 10),
		keyCopySequence:   strconv.FormatInt(snapshot.SequenceNumber, 10),
		keyCopyRecords:    summary["total-records"],
	}
	for _, key := range optionalKeys {
		if value := summary[key]; value != "" {
			out[key] = value
		}
	}
	return out
}

// Package figures reads the counters in snapshot summaries, such as total-records. It
// needs only the table's metadata, and makes no call to the store.
package figures

import (
	"strconv"

	"github.com/apache/iceberg-go/table"
)

// Key is a field of a snapshot's summary, as the Iceberg spec names it.
type Key string

// The summary's counters. Writers leave out an added or removed counter that is zero.
const (
	Records         Key = "total-records"
	PositionDeletes Key = "total-position-deletes"
	DataFiles       Key = "total-data-files"
	DeleteFiles     Key = "total-delete-files"
	Bytes           Key = "total-files-size"

	AddedDataFiles     Key = "added-data-files"
	AddedDeleteFiles   Key = "added-delete-files"
	AddedBytes         Key = "added-files-size"
	RemovedDeleteFiles Key = "removed-delete-files"
)

// Of returns the counter's value in a snapshot, or zero if the summary lacks it.
func (k Key) Of(s *table.Snapshot) int64 {
	n, _ := k.lookup(s)
	return n
}

// Now returns the counter's value in the current snapshot, or nil if its summary lacks
// it. The value is zero if meta is nil or has no snapshot.
func (k Key) Now(meta table.Metadata) *int64 {
	if meta == nil || meta.CurrentSnapshot() == nil {
		return new(int64(0))
	}
	if n, ok := k.lookup(meta.CurrentSnapshot()); ok {
		return &n
	}
	return nil
}

func (k Key) lookup(s *table.Snapshot) (n int64, ok bool) {
	if s.Summary == nil {
		return 0, false
	}
	n, err := strconv.ParseInt(s.Summary.Properties[string(k)], 10, 64)
	return n, err == nil
}

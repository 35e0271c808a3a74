package iceberg

import (
	"strconv"

	"github.com/apache/iceberg-go/table"
)

// Counter is a number in a snapshot's summary, as the Iceberg spec names it.
type Counter string

// The summary's counters. Writers leave out an added or removed counter that is zero.
const (
	Records         Counter = "total-records"
	PositionDeletes Counter = "total-position-deletes"
	DataFiles       Counter = "total-data-files"
	DeleteFiles     Counter = "total-delete-files"
	Bytes           Counter = "total-files-size"

	AddedRecords       Counter = "added-records"
	AddedDataFiles     Counter = "added-data-files"
	AddedDeleteFiles   Counter = "added-delete-files"
	AddedBytes         Counter = "added-files-size"
	RemovedRecords     Counter = "deleted-records"
	RemovedDeleteFiles Counter = "removed-delete-files"
)

// Lookup returns the counter's value in a snapshot, and whether the summary has it.
func (c Counter) Lookup(s *table.Snapshot) (n int64, ok bool) {
	n, err := strconv.ParseInt(Summary(s)[string(c)], 10, 64)
	return n, err == nil
}

// Of returns the counter's value in a snapshot, or zero if the summary lacks it.
func (c Counter) Of(s *table.Snapshot) int64 {
	n, _ := c.Lookup(s)
	return n
}

// Total returns a counter's value in the head's snapshot, or nil if its summary lacks it. Without a snapshot it is zero.
func (h Head) Total(c Counter) *int64 {
	if n, ok := c.Lookup(h.Snapshot); ok || h.Snapshot == nil {
		return &n
	}
	return nil
}

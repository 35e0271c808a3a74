package decode

import "ingest/internal/record"

// These names have moved to package record. This file goes once their last callers have followed.
type (
	Result    = record.Changes
	Reject    = record.Reject
	Op        = record.Op
	Unchanged = record.Unchanged
)

// See above.
const (
	Put      = record.Put
	Delete   = record.Delete
	Truncate = record.Truncate
)

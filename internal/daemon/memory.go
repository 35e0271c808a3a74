package daemon

import (
	"runtime/debug"

	"ingest/writer"
)

const (
	// codeBytes is resident whatever the load, and unknown to Go's collector:
	// the pages of the binary itself.
	codeBytes = 80 << 20
	// baseBytes is the heap of a process that has done nothing yet.
	baseBytes = 16 << 20
)

// bufferBytes is the part of the process's memory that records, rows and
// uploads may hold. The rest is for fetches under way, table metadata and
// garbage that has yet to be collected.
func bufferBytes(memory int64) int64 { return (memory - codeBytes - baseBytes) / 2 }

// NewBudget returns the budget for all tables of a process that has so much memory.
func NewBudget(memory int64) *writer.Budget { return writer.NewBudget(bufferBytes(memory)) }

// LimitMemory makes Go's collector keep the process within memory.
func LimitMemory(memory int64) { debug.SetMemoryLimit(memory - codeBytes) }

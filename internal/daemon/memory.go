package daemon

import "runtime/debug"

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

// LimitMemory makes Go's collector keep the process within memory.
func LimitMemory(memory int64) { debug.SetMemoryLimit(memory - codeBytes) }

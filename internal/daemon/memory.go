package daemon

import "runtime/debug"

// fixedBytes is resident whatever the load, and unknown to Go's collector: the binary's own pages.
const fixedBytes = 32 << 20

// bufferBytes is the part of the process's memory that records, rows and
// uploads may hold. The rest is for fetches under way, table metadata and
// garbage that has yet to be collected.
func bufferBytes(memory int64) int64 { return (memory - fixedBytes) / 2 }

// LimitMemory makes Go's collector keep the process within memory.
func LimitMemory(memory int64) { debug.SetMemoryLimit(memory - fixedBytes) }

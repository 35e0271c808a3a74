package daemon

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"ingest/internal/retry"
	"ingest/writer"
)

const (
	// codeBytes is the pages of the binary itself, which are resident whatever the load, and which the garbage
	// collector does not count.
	codeBytes = 80 << 20
	// slackBytes is what the collector may overshoot its limit by.
	slackBytes = 12 << 20
	// baseBytes is the heap of a process that has done nothing yet.
	baseBytes = 16 << 20
	// tableBytes is what a running table takes besides its metadata and its buffers: goroutines, a decoder and a meter.
	tableBytes = 192 << 10
)

// bufferBytes is the part of the process's memory that records, rows and
// uploads may hold. The rest is for fetches under way and garbage that has yet to be collected.
func bufferBytes(memory int64) int64 { return (memory - codeBytes - baseBytes) / 2 }

// NewBudget returns the buffer budget that all tables share, given the process's memory limit.
func NewBudget(memory int64) *writer.Budget { return writer.NewBudget(bufferBytes(memory)) }

// buffersBeside is bufferBytes for a process whose tables take that many bytes themselves. If they leave less than a quarter
// of the usual buffers, they do not fit, and get that quarter anyway.
func buffersBeside(memory, tables int64) (buffers int64, fit bool) {
	least := bufferBytes(memory) / 4
	return max(bufferBytes(memory-tables), least), bufferBytes(memory-tables) >= least
}

// countTables keeps the buffer budget in step with the number of tables and the size of their metadata, until ctx ends.
func (d *Daemon) countTables(ctx context.Context) {
	for warned := false; retry.Sleep(ctx, 5*time.Second); {
		var used int64
		meters := d.Meters()
		for _, meter := range meters {
			used += tableBytes + meter.MetadataBytes()
		}
		buffers, fit := buffersBeside(d.cfg.Memory, used)
		d.budget.Resize(buffers)
		if !fit && !warned {
			warned = true
			d.log.Warn("the tables and their metadata take most of `memory`, so the process may be slow or exceed it; "+
				"raise `memory`, or lower `retention.snapshots`", "tables", len(meters), "mib", used>>20)
		}
	}
}

// LimitMemory sets the garbage collector's limit so that the process stays within memory, until stop is called. How
// much of the binary is resident depends on the kernel's page cache, so the limit is updated every second.
func LimitMemory(memory int64) (stop func()) {
	limit := func() { debug.SetMemoryLimit(heapLimit(memory, mappedBytes())) }
	limit()
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for retry.Sleep(ctx, time.Second) {
			limit()
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// heapLimit returns the collector's limit. Mapped files lower it by a quarter at most, or the collector would run constantly.
func heapLimit(memory, mapped int64) int64 {
	usual := memory - codeBytes
	return min(usual, max(memory-mapped-slackBytes, usual*3/4))
}

// mappedBytes returns the resident pages of mapped files, or 0 outside Linux.
func mappedBytes() int64 {
	var size, resident, shared int64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &size, &resident, &shared)
	return shared * int64(os.Getpagesize())
}

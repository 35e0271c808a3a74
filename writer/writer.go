// Package writer turns Arrow batches into partitioned Parquet files with
// Iceberg metrics, within a memory budget.
//
// Rows pass through three stages:
//
//  1. Write notes each row's partition and queues the batch, regrouped if
//     its partitions are interleaved.
//  2. One goroutine takes a round of batches at a time. Its workers append
//     compressed pages to each partition's open row group, a column each.
//     Rows that are too few for pages first wait on disk for more.
//  3. Finished row groups and files are uploaded, many at once.
//
// Between rounds a partition holds only its pages and dictionaries. A Parquet
// library's writer per partition would hold a megabyte after one row.
//
// Arrow's numbers are copied to pages as they are, which needs a little-endian machine.
package writer

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
)

// Store is where files go. It must be safe for concurrent use.
type Store interface {
	// Put writes a whole small file, which is durable on return.
	Put(ctx context.Context, location string, data []byte) error
	// Upload streams a file, which is durable when Close returns nil.
	// Cancelling ctx and then calling Close aborts it.
	Upload(ctx context.Context, location string) (io.WriteCloser, error)
}

// Config describes the table that a Writer writes for.
type Config struct {
	Schema     *iceberg.Schema
	Spec       iceberg.PartitionSpec
	Location   string             // the table's
	Properties iceberg.Properties // the table's
	// TargetFileSize is in bytes. 0 means the table property, else its default.
	TargetFileSize int64
	// KeepOpen makes a Writer that is short of memory end a row group rather than
	// a file. It suits few partitions: each needs 16 MiB of the account's share.
	KeepOpen bool
	Store    Store
	Memory   *Account
	// Workers is the number of encoders at once. 0 means one per core.
	Workers int
	// SpillDir is where rows may wait in a temporary file when there are many
	// partitions. Without it, or if it fails, such a table gets more and smaller files.
	SpillDir string
	// OnSpillError, if set, is told why SpillDir cannot be written. It is called
	// at most once, from another goroutine.
	OnSpillError func(error)
}

var errClosed = errors.New("the writer is closed")

// Writer writes the files of one checkpoint. Write and Close must not overlap;
// the other methods may be called at any time.
type Writer struct {
	cfg         Config
	settings    settings
	layout      *layout
	partitioner *partitioner
	regrouper   regrouper
	spill       spill

	held       atomic.Int64 // what this Writer has added to cfg.Memory
	metadata   atomic.Int64 // the part of held that only Close releases
	partitions atomic.Int64
	wake       chan struct{} // tells the encoder to look at the fields below

	mu      sync.Mutex
	queue   []*batch
	queued  int64 // bytes in queue
	spills  int   // calls of Spill so far
	closing bool
	stopped bool
	encoder *encoder        // nil until there is background work
	bound   <-chan struct{} // Done of the last context that was bound
	unbind  []func() bool

	filePartitions []int32
}

// New returns a Writer. It starts nothing.
func New(cfg Config) (*Writer, error) {
	if cfg.Schema == nil || cfg.Store == nil || cfg.Memory == nil {
		return nil, errors.New("a writer needs Schema, Store and Memory")
	}
	if cfg.Workers <= 0 {
		cfg.Workers = runtime.GOMAXPROCS(0)
	}
	w := &Writer{cfg: cfg, wake: make(chan struct{}, 1)}
	w.spill.create, w.spill.waiting = createUnlinked, map[*partition]struct{}{}
	var err error
	if w.settings, err = newSettings(cfg); err != nil {
		return nil, err
	}
	if w.layout, err = newLayout(cfg.Schema, cfg.Properties); err != nil {
		return nil, err
	}
	if w.partitioner, err = newPartitioner(cfg.Spec, cfg.Schema, w.layout); err != nil {
		return nil, err
	}
	return w, nil
}

// Write retains or copies rows, and charges them to Memory. Their columns must be those of Schema, in order, with the
// types that iceberg-go's table.SchemaToArrowSchema gives without large types. Write never waits for the store, and
// returns any earlier failure of background work. If ctx ends while work that it started is running, the Writer fails.
func (w *Writer) Write(ctx context.Context, rows arrow.RecordBatch) error {
	return w.write(ctx, rows, nil)
}

// WriteTracked is like Write, and also appends each row's partition number to partitions.
// Partitions are numbered from 0, in the order of their first rows. A partition's rows fill
// its files in order, so with FilePartitions the caller can find each row's file and position.
func (w *Writer) WriteTracked(ctx context.Context, rows arrow.RecordBatch, partitions []int32) ([]int32, error) {
	err := w.write(ctx, rows, func(runs []run) {
		row := int32(0)
		for _, r := range runs {
			for ; row < r.end; row++ {
				partitions = append(partitions, int32(r.partition.number))
			}
		}
	})
	return partitions, err
}

// FilePartitions returns the partition number of each file that Close returned.
func (w *Writer) FilePartitions() []int32 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.filePartitions
}

func (w *Writer) write(ctx context.Context, rows arrow.RecordBatch, track func([]run)) error {
	b, err := newBatch(w.layout, rows)
	if err != nil {
		return err
	}
	added, keySize := w.partitioner.split(b)
	if track != nil {
		track(b.runs)
	}
	w.regrouper.regroup(b, w.layout.columns)
	b.size += int64(len(b.runs)) * runMemory
	b.runs = slices.Clone(b.runs)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closing || w.stopped {
		return errClosed
	}
	if w.encoder != nil && w.encoder.ctx.Err() != nil {
		return context.Cause(w.encoder.ctx)
	}
	if b.rows == 0 {
		return nil
	}
	b.retain()
	w.partitions.Add(added)
	w.reserveMetadata(added, keySize)
	w.charge(b.size)
	w.queue = append(w.queue, b)
	w.queued += b.size
	if w.queued >= w.roundSize() {
		w.start(ctx)
	}
	return nil
}

// Spill starts freeing memory in the background, and goes on until the account
// is no longer Full. It first lets work that frees memory anyway finish, since
// spilling makes files smaller. Repeated calls free all but the files' metadata.
func (w *Writer) Spill(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closing || w.stopped || w.partitions.Load() == 0 {
		return
	}
	w.spills++
	w.start(ctx)
}

// Full reports that it is time to Close the Writer: either its files' metadata takes
// too much of the account's share, or its spilled rows take too much of SpillDir.
func (w *Writer) Full() bool {
	return w.metadata.Load() > w.cfg.Memory.Share()/3 || w.spill.used.Load() >= maxSpill
}

// Close returns the files once all are durable; those of one partition are in
// the order of their rows. If that fails or ctx ends, it aborts. Either way the
// Writer's memory is released and none of its goroutines remains.
func (w *Writer) Close(ctx context.Context) ([]iceberg.DataFile, error) {
	w.mu.Lock()
	if w.closing || w.stopped {
		w.mu.Unlock()
		return nil, errClosed
	}
	w.closing = true
	w.start(ctx)
	e := w.encoder
	w.mu.Unlock()

	w.cfg.Memory.drain(1)
	defer w.cfg.Memory.drain(-1)
	defer w.Abort()
	<-e.done
	if e.err == nil {
		w.mu.Lock()
		w.filePartitions = e.closedIn
		w.mu.Unlock()
	}
	return e.files, e.err
}

// Abort stops background work, waits for it and releases the Writer's memory.
// It deletes no file. It is safe after Close.
func (w *Writer) Abort() {
	w.mu.Lock()
	w.stopped = true
	e, unbind := w.encoder, w.unbind
	w.mu.Unlock()

	for _, stop := range unbind {
		stop()
	}
	if e != nil {
		e.fail(errClosed)
		<-e.done
	}
	w.release()
}

// release gives back all memory. No background work may be running.
func (w *Writer) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range w.queue {
		b.release()
	}
	w.queue, w.queued = nil, 0
	w.metadata.Store(0)
	w.charge(-w.held.Load())
}

// start starts the encoder if it is not running, makes it fail when ctx ends, and wakes it. The caller holds mu.
func (w *Writer) start(ctx context.Context) {
	if w.encoder == nil {
		w.encoder = newEncoder(context.WithoutCancel(ctx), w)
		go w.encoder.run()
	}
	e := w.encoder
	if ctx.Err() != nil {
		e.fail(context.Cause(ctx))
	} else if done := ctx.Done(); done != nil && done != w.bound {
		w.bound = done
		w.unbind = append(w.unbind, context.AfterFunc(ctx, func() { e.fail(context.Cause(ctx)) }))
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// roundSize is how many bytes of batches are encoded together: enough to give
// each partition full pages, while one round can fill as another is encoded.
func (w *Writer) roundSize() int64 {
	const perPartition, most = 8 << 20, 256 << 20
	return min(w.partitions.Load()*perPartition, w.cfg.Memory.Share()/5, most)
}

// take removes a round from the queue: a full one, or if force is set whatever
// there is. last reports that no rows will follow it.
func (w *Writer) take(force bool) (round []*batch, last bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	want := w.roundSize()
	if w.queued < want && !force && !w.closing {
		return nil, false
	}
	n, size := 0, int64(0)
	for n < len(w.queue) && (n == 0 || size < want) {
		size += w.queue[n].size
		n++
	}
	round = append(round, w.queue[:n]...)
	clear(w.queue[:n])
	w.queue, w.queued = w.queue[n:], w.queued-size
	return round, w.closing && len(w.queue) == 0
}

func (w *Writer) spillCalls() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.spills
}

func (w *Writer) charge(n int64) {
	w.held.Add(n)
	w.cfg.Memory.Add(n)
}

// reserveMetadata charges the account for the DataFiles of the given number of files. A partition's
// first file is charged with its first row, so that Full does not lag behind the encoder.
func (w *Writer) reserveMetadata(files, keySize int64) {
	w.chargeMetadata(files*w.layout.metadataSize + 2*keySize)
}

func (w *Writer) chargeMetadata(n int64) {
	if n > 0 {
		w.metadata.Add(n)
		w.charge(n)
	}
}

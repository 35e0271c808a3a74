package writer

import (
	"bytes"
	"context"
	"io"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	pqfile "github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"ingest/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

// memStore keeps files in memory. Its operations pass through faults.
type memStore struct {
	faults *testkit.Faults

	mu             sync.Mutex
	files          map[string][]byte
	streams, ended int
}

func (s *memStore) keep(ctx context.Context, location string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[location] = data
	return nil
}

func (s *memStore) Put(ctx context.Context, location string, data []byte) error {
	return s.faults.Do(ctx, testkit.Op{Verb: "put", Location: location}, func() error { return s.keep(ctx, location, data) })
}

func (s *memStore) Upload(ctx context.Context, location string) (io.WriteCloser, error) {
	return s.faults.Upload(ctx, "", location, func(ctx context.Context, location string) (io.WriteCloser, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.streams++
		return &memStream{store: s, ctx: ctx, location: location}, nil
	})
}

type memStream struct {
	bytes.Buffer
	store    *memStore
	ctx      context.Context
	location string
}

func (m *memStream) Close() error {
	m.store.mu.Lock()
	m.store.ended++
	m.store.mu.Unlock()
	return m.store.keep(m.ctx, m.location, m.Bytes())
}

// poisoner overwrites freed buffers, as the next user of a pool would.
type poisoner struct{ memory.Allocator }

func (p poisoner) Free(b []byte) {
	memory.Set(b, 0xdb)
	p.Allocator.Free(b)
}

// checkedWriter is a Writer that must leave nothing behind when the test ends.
type checkedWriter struct {
	*Writer
	t     *testing.T
	store *memStore
	mem   memory.Allocator
}

func newChecked(t *testing.T, cfg Config) *checkedWriter {
	t.Helper()
	checked := memory.NewCheckedAllocator(poisoner{memory.NewGoAllocator()})
	r := &checkedWriter{t: t, store: &memStore{faults: testkit.NewFaults(t), files: map[string][]byte{}}, mem: checked}
	cfg.Store, cfg.Location = r.store, "mem://table/"
	if cfg.Memory == nil {
		cfg.Memory = NewBudget(1 << 30).Account()
	}
	var err error
	r.Writer, err = New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		r.Abort()
		require.Zero(t, cfg.Memory.Used(), "memory still counted")
		require.Equal(t, r.store.streams, r.store.ended, "streams closed")
		checked.AssertSize(t, 0)
	})
	return r
}

func (r *checkedWriter) write(rows ...any) {
	r.t.Helper()
	require.NoError(r.t, r.writeRecord(toArrow(r.t, r.mem, r.cfg.Schema, rows)))
}

func (r *checkedWriter) writeRecord(record arrow.RecordBatch) error {
	defer record.Release()
	return r.Write(r.t.Context(), record)
}

// pace applies backpressure as a pipeline does.
func (r *checkedWriter) pace() {
	if r.cfg.Memory.Full() {
		r.Spill(r.t.Context())
		require.NoError(r.t, r.cfg.Memory.Wait(r.t.Context()))
	}
}

// watchMemory fails the test if more than most bytes are in use at any request to the store.
func (r *checkedWriter) watchMemory(most int64) {
	r.store.faults.Always("", testkit.Before(func() {
		if used := r.cfg.Memory.Used(); used > most {
			r.t.Errorf("%d bytes are in use", used)
		}
	}))
}

func (r *checkedWriter) close() []iceberg.DataFile {
	r.t.Helper()
	files, err := r.Close(r.t.Context())
	require.NoError(r.t, err)
	require.Len(r.t, r.store.files, len(files))
	for _, f := range files {
		require.EqualValues(r.t, len(r.bytes(f)), f.FileSizeBytes())
	}
	return files
}

func (r *checkedWriter) bytes(f iceberg.DataFile) []byte { return r.store.files[f.FilePath()] }

func (r *checkedWriter) open(f iceberg.DataFile) *pqfile.Reader { return openParquet(r.t, r.bytes(f)) }

// read returns the rows of files as arrow-go reads them.
func (r *checkedWriter) read(files ...iceberg.DataFile) (rows []any) {
	r.t.Helper()
	for _, f := range files {
		more := readRows(r.t, r.bytes(f))
		require.EqualValues(r.t, len(more), f.Count())
		rows = append(rows, more...)
	}
	return rows
}

func openParquet(t *testing.T, data []byte) *pqfile.Reader {
	t.Helper()
	f, err := pqfile.NewParquetReader(bytes.NewReader(data))
	require.NoError(t, err)
	return f
}

func readRows(t *testing.T, data []byte) (rows []any) {
	t.Helper()
	reader, err := pqarrow.NewFileReader(openParquet(t, data), pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	require.NoError(t, err)
	tbl, err := reader.ReadTable(t.Context())
	require.NoError(t, err)
	defer tbl.Release()
	records := array.NewTableReader(tbl, 0)
	defer records.Release()
	for records.Next() {
		all := array.RecordToStructArray(records.RecordBatch())
		for i := range all.Len() {
			rows = append(rows, fromArrow(all, i))
		}
		all.Release()
	}
	return rows
}

// schemaOf has optional columns c1, c2, ... with those IDs.
func schemaOf(types ...iceberg.Type) *iceberg.Schema {
	fields := make([]iceberg.NestedField, len(types))
	for i, t := range types {
		fields[i] = iceberg.NestedField{ID: i + 1, Name: "c" + string(rune('1'+i)), Type: t}
	}
	return iceberg.NewSchema(0, fields...)
}

// specOf partitions by one transform, as field 1000.
func specOf(source int, t iceberg.Transform) iceberg.PartitionSpec {
	return iceberg.NewPartitionSpecID(3, iceberg.PartitionField{SourceIDs: []int{source}, FieldID: 1000, Name: "p", Transform: t})
}

// column1 makes rows of one column.
func column1(values ...any) []any {
	rows := make([]any, len(values))
	for i, v := range values {
		rows[i] = []any{v}
	}
	return rows
}

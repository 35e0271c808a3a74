package rows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/stretchr/testify/require"
)

// memFS counts requests, and files that are still open.
type memFS struct {
	icebergio.IO
	files          map[string][]byte
	requests, open atomic.Int64
}

func newFS() *memFS { return &memFS{files: map[string][]byte{}} }

func (m *memFS) add(t testing.TB, data []byte, rows int) iceberg.DataFile {
	return m.addIn(t, *iceberg.UnpartitionedSpec, nil, data, rows)
}

func (m *memFS) addIn(t testing.TB, spec iceberg.PartitionSpec, partition map[int]any, data []byte, rows int) iceberg.DataFile {
	path := fmt.Sprint("file", len(m.files))
	m.files[path] = data
	b, err := iceberg.NewDataFileBuilder(spec, iceberg.EntryContentData, path, iceberg.ParquetFile, partition, nil, nil, int64(rows), int64(len(data)))
	require.NoError(t, err)
	return b.Build()
}

func (m *memFS) Open(name string) (icebergio.File, error) {
	m.requests.Add(1)
	m.open.Add(1)
	return memFile{Reader: bytes.NewReader(m.files[name]), fs: m}, nil
}

type memFile struct {
	*bytes.Reader
	fs.FileInfo
	fs *memFS
}

func (f memFile) Size() int64                { return f.Reader.Size() }
func (f memFile) Stat() (fs.FileInfo, error) { return f, nil }

func (f memFile) ReadAt(p []byte, offset int64) (int, error) {
	f.fs.requests.Add(1)
	return f.Reader.ReadAt(p, offset)
}

func (f memFile) Close() error {
	f.fs.open.Add(-1)
	return nil
}

// lines gives each row as JSON.
func lines(t testing.TB, rec arrow.RecordBatch) []string {
	var out bytes.Buffer
	require.NoError(t, array.RecordToJSON(rec, &out))
	return strings.Split(strings.TrimSpace(out.String()), "\n")
}

func scanLines(t testing.TB, cfg Config, files ...iceberg.DataFile) (got []string, err error) {
	err = Scan(t.Context(), cfg, files, func(_ int, b *Batch) error {
		got = append(got, lines(t, b.Record())...)
		return nil
	})
	require.Zero(t, cfg.FS.(*memFS).open.Load(), "files left open")
	return got, err
}

// parse makes a schema from its fields as a table's metadata has them.
func parse(t testing.TB, fields string) *iceberg.Schema {
	var schema iceberg.Schema
	require.NoError(t, json.Unmarshal([]byte(`{"type":"struct","schema-id":0,"fields":[`+fields+`]}`), &schema))
	return &schema
}

func column(typ string) string {
	if typ[0] != '{' {
		typ = `"` + typ + `"`
	}
	return `{"id":1,"name":"c","required":false,"type":` + typ + `}`
}

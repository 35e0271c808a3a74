package rewrite

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/iceberg-go/table/dv"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"ingest/catalog"
	"ingest/internal/testkit"
	"ingest/internal/testkit/tabletest"
	"ingest/writer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

// planned is the sequence number of a fixture's current snapshot.
const planned = 100

// fixture is made-up table metadata, with a real store. Its files are written and read by arrow-go and iceberg-go.
type fixture struct {
	t      testing.TB
	dir    string
	cfg    Config
	files  int
	texts  map[string][]string // what read returned, by path
	faults *testkit.Faults
}

// newFixture takes the fields of each schema in JSON. The last is the current one.
// Files are in an older spec, by the identity of field 1.
func newFixture(t testing.TB, version int, share int64, schemas ...string) *fixture {
	cat := tabletest.New(t)
	r, store := &fixture{t: t, dir: cat.Dir, faults: cat.Faults, texts: map[string][]string{}}, cat.Create("shop.numbers", catalog.Definition{})
	for i, fields := range schemas {
		schemas[i] = fmt.Sprintf(`{"type":"struct","schema-id":%d,"fields":[%s]}`, i, fields)
	}
	lineage, rows := "", ""
	if version == 3 {
		lineage, rows = `"next-row-id":1000000,`, `"first-row-id":0,"added-rows":0,`
	}
	meta, err := table.ParseMetadataString(fmt.Sprintf(`{"format-version":%d,%s"table-uuid":"9c12d441-03fe-4693-9a96-a0705ddf69c1",
		"location":%q,"last-sequence-number":%d,"last-updated-ms":1,"last-column-id":99,"current-schema-id":%d,"schemas":[%s],
		"default-spec-id":0,"last-partition-id":1000,"partition-specs":[{"spec-id":0,"fields":[]},
			{"spec-id":1,"fields":[{"name":"part","transform":"identity","source-id":1,"field-id":1000}]}],
		"default-sort-order-id":0,"sort-orders":[{"order-id":0,"fields":[]}],"current-snapshot-id":1,
		"snapshots":[{%s"snapshot-id":1,"sequence-number":%[4]d,"timestamp-ms":1,"manifest-list":"none","summary":{"operation":"append"}}]}`,
		version, lineage, r.dir, planned, len(schemas)-1, strings.Join(schemas, ","), rows))
	require.NoError(t, err)
	r.cfg = Config{
		Meta: meta, FS: testkit.Must(store.FS(t.Context())), Store: store,
		Memory: writer.NewBudget(share).Account(), SpillDir: filepath.Join(r.dir, "spill"),
	}
	t.Cleanup(func() {
		require.Zero(t, r.cfg.Memory.Used(), "memory still counted")
		left, _ := os.ReadDir(r.cfg.SpillDir)
		require.Empty(t, left)
	})
	return r
}

func (r *fixture) path() string {
	r.files++
	return filepath.Join(r.dir, fmt.Sprint("input-", r.files))
}

func (r *fixture) schema(id int) *iceberg.Schema { return r.cfg.Meta.Schemas()[id] }

type object = map[string]any

var partition = map[int]any{1000: int32(7)}

func (r *fixture) write(content iceberg.ManifestEntryContent, schema *iceberg.Schema, rows []object) *iceberg.DataFileBuilder {
	s, err := table.SchemaToArrowSchema(schema, nil, true, false)
	require.NoError(r.t, err)
	text, err := json.Marshal(append([]object{}, rows...))
	require.NoError(r.t, err)
	rec, _, err := array.RecordFromJSON(memory.DefaultAllocator, s, bytes.NewReader(text))
	require.NoError(r.t, err)
	return r.writeRecord(content, rec)
}

func (r *fixture) writeRecord(content iceberg.ManifestEntryContent, rec arrow.RecordBatch) *iceberg.DataFileBuilder {
	var out bytes.Buffer
	properties := parquet.NewWriterProperties(parquet.WithDataPageSize(32<<10), parquet.WithDictionaryPageSizeLimit(32<<10), parquet.WithBatchSize(128))
	w, err := pqarrow.NewFileWriter(rec.Schema(), &out, properties, pqarrow.DefaultWriterProps())
	require.NoError(r.t, err)
	require.NoError(r.t, w.Write(rec))
	require.NoError(r.t, w.Close())
	path := r.path()
	require.NoError(r.t, os.WriteFile(path, out.Bytes(), 0o600))
	b, err := iceberg.NewDataFileBuilder(*r.cfg.Meta.PartitionSpecByID(1), content, path, iceberg.ParquetFile, partition, nil, nil, rec.NumRows(), int64(out.Len()))
	require.NoError(r.t, err)
	return b
}

func entry(f iceberg.DataFile, sequence int64) iceberg.ManifestEntry {
	return iceberg.NewManifestEntry(iceberg.EntryStatusEXISTING, new(int64(1)), &sequence, &sequence, f)
}

func (r *fixture) positionFile(rows []object) iceberg.ManifestEntry {
	return entry(r.write(iceberg.EntryContentPosDeletes, iceberg.PositionalDeleteSchema, rows).Build(), planned)
}

func (r *fixture) vector(path string, positions []int64) iceberg.ManifestEntry {
	w := dv.NewDVWriter(icebergio.LocalFS{}, func(int32) *iceberg.PartitionSpec { return r.cfg.Meta.PartitionSpecByID(1) })
	require.NoError(r.t, w.Add("another", []int64{0, 1, 2}, 1, partition))
	require.NoError(r.t, w.Add(path, positions, 1, partition))
	files, err := w.Flush(r.t.Context(), r.path())
	require.NoError(r.t, err)
	return entry(files[1], planned)
}

func (r *fixture) readTable(f iceberg.DataFile) arrow.Table {
	data, err := os.ReadFile(f.FilePath())
	require.NoError(r.t, err)
	require.EqualValues(r.t, len(data), f.FileSizeBytes())
	read, err := pqarrow.ReadTable(r.t.Context(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	require.NoError(r.t, err)
	require.Equal(r.t, f.Count(), read.NumRows())
	return read
}

// read returns a file's rows in JSON, with sorted keys.
func (r *fixture) read(f iceberg.DataFile) []string {
	if lines, ok := r.texts[f.FilePath()]; ok {
		return lines
	}
	var out bytes.Buffer
	for batches := array.NewTableReader(r.readTable(f), 0); batches.Next(); {
		require.NoError(r.t, array.RecordToJSON(batches.RecordBatch(), &out))
	}
	r.texts[f.FilePath()] = strings.Split(strings.TrimSpace(out.String()), "\n")
	return r.texts[f.FilePath()]
}

// scan returns the rows of files that the deletes leave.
func (r *fixture) scan(files, deletes []iceberg.DataFile) (rows []string) {
	type place struct {
		Path string `json:"file_path"`
		Pos  uint64
	}
	dead := map[place]bool{}
	for _, d := range deletes {
		require.Equal(r.t, iceberg.EntryContentPosDeletes, d.ContentType())
		require.Equal(r.t, r.cfg.Meta.Version() == 3, d.FileFormat() == iceberg.PuffinFile)
		r.checkPartition(d)
		target := *d.ReferencedDataFile()
		if d.FileFormat() == iceberg.PuffinFile {
			positions, err := dv.ReadDV(icebergio.LocalFS{}, d)
			require.NoError(r.t, err)
			for p := range positions.Positions() {
				dead[place{target, p}] = true
			}
			continue
		}
		const pathID = 2147483546
		require.Equal(r.t, target, string(d.LowerBoundValues()[pathID]))
		require.Equal(r.t, target, string(d.UpperBoundValues()[pathID]))
		var last place
		for i, line := range r.read(d) {
			var p place
			require.NoError(r.t, json.Unmarshal([]byte(line), &p))
			require.True(r.t, i == 0 || p.Pos > last.Pos, "positions ascend")
			dead[p], last = true, p
		}
	}
	for _, f := range files {
		r.checkPartition(f)
		for i, row := range r.read(f) {
			if !dead[place{f.FilePath(), uint64(i)}] {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

func (r *fixture) checkPartition(f iceberg.DataFile) {
	require.EqualValues(r.t, 1, f.SpecID())
	require.Equal(r.t, partition, f.Partition())
}

func (r *fixture) run(inputs ...Input) *Result {
	result, err := Run(r.t.Context(), r.cfg, inputs)
	require.NoError(r.t, err)
	r.t.Cleanup(result.Close)
	return result
}

func (r *fixture) sortBy(fields ...table.SortField) {
	var err error
	r.cfg.Order, err = table.NewSortOrder(4, fields)
	require.NoError(r.t, err)
}

func ascending(id int, transform iceberg.Transform) table.SortField {
	return table.SortField{SourceIDs: []int{id}, Transform: transform, Direction: table.SortASC, NullOrder: table.NullsFirst}
}

func field(id int, name, typ string) string {
	if typ[0] != '{' {
		typ = `"` + typ + `"`
	}
	return fmt.Sprintf(`{"id":%d,"name":%q,"required":false,"type":%s}`, id, name, typ)
}

func fields(each ...string) string { return strings.Join(append(each, field(1, "part", "int")), ",") }

package tabletest

import (
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/iceberg/scan"
	"ingest/internal/testkit"
)

// Exists reports whether the catalog has the table.
func (t *Table) Exists() bool {
	meta, err := t.Table.Load(t.t.Context())
	return !errors.Is(err, catalog.ErrNoTable) && testkit.Must(meta, err) != nil
}

// Meta loads the table.
func (t *Table) Meta() table.Metadata { return testkit.Must(t.Table.Load(t.t.Context())) }

// SnapshotID returns the ID of the current snapshot.
func (t *Table) SnapshotID() int64 { return t.Meta().CurrentSnapshot().SnapshotID }

// Files returns the current snapshot's live data files, or its delete files.
func (t *Table) Files(content iceberg.ManifestContent) (files []iceberg.DataFile) {
	fs := testkit.Must(t.Table.FS(t.t.Context()))
	for _, manifest := range testkit.Must(t.Meta().CurrentSnapshot().Manifests(fs)) {
		for entry, err := range manifest.Entries(fs, true) {
			if file := testkit.Must(entry, err).DataFile(); manifest.ManifestContent() == content {
				files = append(files, file)
			}
		}
	}
	return files
}

// Batches reads the table with iceberg-go's scanner, which shares no code with our writer. A batch is valid until the next.
func (t *Table) Batches(options ...table.ScanOption) iter.Seq[arrow.RecordBatch] {
	return func(yield func(arrow.RecordBatch) bool) {
		_, batches, err := t.Engine().Scan(options...).ToArrowRecords(t.t.Context())
		require.NoError(t.t, err)
		for batch, err := range batches {
			require.NoError(t.t, err)
			more := yield(batch)
			if batch.Release(); !more {
				return
			}
		}
	}
}

// IDs returns the sorted values of the long column id, as Batches reads them. A row that is there twice shows twice.
func (t *Table) IDs(options ...table.ScanOption) []int64 {
	t.t.Helper()
	ids := []int64{}
	for batch := range t.Batches(options...) {
		column := batch.Column(batch.Schema().FieldIndices("id")[0]).(*array.Int64)
		require.Zero(t.t, column.NullN(), "null IDs")
		ids = append(ids, column.Int64Values()...)
	}
	slices.Sort(ids)
	return ids
}

// JSON returns the rows as `ingest scan --json` prints them, which reads with iceberg-go too. A missing table has none.
func (t *Table) JSON() []string {
	t.t.Helper()
	if !t.Exists() {
		return nil
	}
	var text strings.Builder
	ctx, meta := t.t.Context(), t.Meta()
	require.NoError(t.t, scan.WriteJSON(&text, meta.CurrentSchema(), scan.Rows(ctx, meta, testkit.Must(t.Table.FS(ctx)), 0)))
	return strings.FieldsFunc(text.String(), func(r rune) bool { return r == '\n' })
}

// Rows unmarshals each row of t.JSON into a T.
func Rows[T any](t *Table) (rows []T) {
	t.t.Helper()
	for _, line := range t.JSON() {
		var row T
		require.NoError(t.t, json.Unmarshal([]byte(line), &row), line)
		rows = append(rows, row)
	}
	return rows
}

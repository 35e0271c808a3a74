package committer

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/testkit"
)

// phantom is a data file of one row, for tests that read only manifests.
func phantom(n int64) []iceberg.DataFile {
	return []iceberg.DataFile{testkit.Must(iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentData,
		fmt.Sprintf("/data/%d.parquet", n), iceberg.ParquetFile, nil, nil, nil, 1, 100)).Build()}
}

func TestManifestsLevelOff(t *testing.T) {
	t.Parallel()
	r := newFixture(t, catalog.Definition{})
	c := r.strict()
	const commits = 200
	snapshots := map[int64]int64{}
	for n := range int64(commits) {
		require.NoError(t, c.Append(t.Context(), r.batchOf(n, n+1, phantom(n))))
		snapshots[n] = headID(c.Metadata())
		if n%10 == 0 {
			r.ExpireSnapshots()
		}
		require.LessOrEqual(t, len(r.manifests()), 2*mergeFanIn+2)
	}
	entries := r.entries()
	require.Len(t, entries, commits)
	for n, id := range snapshots {
		entry := entries[phantom(n)[0].FilePath()]
		require.Equal(t, []int64{id, n + 2, n + 2}, []int64{entry.SnapshotID(), entry.SequenceNum(), *entry.FileSequenceNum()})
	}
}

func TestMergeCanBeTurnedOff(t *testing.T) {
	r := newFixture(t, catalog.Definition{Properties: map[string]string{table.ManifestMergeEnabledKey: "false"}})
	for n := range int64(mergeFanIn + 2) {
		require.NoError(t, r.strict().Append(t.Context(), r.batchOf(n, n+1, phantom(n))))
	}
	require.Len(t, r.manifests(), mergeFanIn+2)
}

func TestMergeFailsNoCommit(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	for n := range int64(mergeFanIn) {
		r.append(n, n+1)
	}
	require.NoError(t, r.intercept("get", nil, testkit.FailBefore).Append(t.Context(), r.batch(8, 9)))
	require.Len(t, r.manifests(), mergeFanIn+1)

	// A manifest that cannot be decoded is passed over from then on.
	victim := r.manifests()[0].FilePath()
	whole := testkit.Must(r.Table.Table.Get(t.Context(), victim))
	require.NoError(t, r.Table.Table.Put(t.Context(), victim, []byte("damaged")))
	c := r.committer()
	require.NoError(t, c.Append(t.Context(), r.batch(9, 10)))
	require.NoError(t, c.Append(t.Context(), r.batch(10, 11)))
	require.Len(t, r.manifests(), 4)
	require.NoError(t, r.Table.Table.Put(t.Context(), victim, whole))
	r.exact(11)
}

// rowIDs returns each row's _row_id by its id.
func (r *fixture) rowIDs() map[int64]int64 {
	out := map[int64]int64{}
	for batch := range r.Batches(table.WithRowLineage()) {
		values := batch.Column(batch.Schema().FieldIndices("_row_id")[0]).(*array.Int64)
		require.Zero(r, values.NullN())
		for i, id := range batch.Column(0).(*array.Int64).Int64Values() {
			require.NotContains(r, out, id)
			out[id] = values.Value(i)
		}
	}
	return out
}

func TestRowIDsAreUniqueAndStable(t *testing.T) {
	// The upgrade comes at the start, in the middle of a tier, or just as a merge is due.
	for _, upgradeAt := range []int64{0, 3, mergeFanIn} {
		t.Run(fmt.Sprint("v2 commits ", upgradeAt), func(t *testing.T) {
			t.Parallel()
			r := newFixture(t, catalog.Definition{})
			c := r.committer()
			known := map[int64]int64{}
			for n := range int64(2*mergeFanIn + 2) {
				if n == upgradeAt {
					r.Update(table.NewUpgradeFormatVersionUpdate(3))
				}
				require.NoError(t, c.Append(t.Context(), r.batch(3*n, 3*n+3)))
				if n < upgradeAt {
					continue
				}
				now := r.rowIDs()
				require.Subset(t, now, known, "commit %d changed row IDs", n)
				ids := slices.Compact(slices.Sorted(maps.Values(now)))
				require.Len(t, ids, int(3*n+3))
				require.Less(t, slices.Max(ids), r.Meta().NextRowID())
				known = now
			}
			require.Less(t, len(r.manifests()), mergeFanIn)
		})
	}
}

// partitions returns each live file's spec and partition values.
func (r *fixture) partitions() map[string]string {
	out := map[string]string{}
	for path, entry := range r.entries() {
		out[path] = fmt.Sprint(entry.DataFile().SpecID(), entry.DataFile().Partition())
	}
	return out
}

// mergeKeepsPartitions fills a tier of manifests, alters the table,
// and demands that the merge which follows changes no partition value.
func (r *fixture) mergeKeepsPartitions(members func(n int64) []string, alter func()) {
	r.Helper()
	for n := range int64(mergeFanIn) {
		r.append(n, n+1, members(n)...)
	}
	before, count := r.partitions(), len(r.manifests())
	alter()
	require.NoError(r, r.apply(change{operation: table.OpAppend}))
	require.Len(r, r.manifests(), count-mergeFanIn+1)
	require.Equal(r, before, r.partitions())
}

func TestMergeKeepsPartitionValues(t *testing.T) {
	types := iceberg.PrimitiveTypes
	times := []string{"year(%s)", "month(%s)", "day(%s)", "hour(%s)", "bucket(16, %s)"}
	numbers := []string{"bucket(16, %s)", "truncate(10, %s)"}
	for _, c := range []struct {
		typ        iceberg.Type
		a, b       string
		transforms []string
	}{
		{types.Bool, "true", "false", nil},
		{types.Int32, "-7", "2147483647", numbers},
		{types.Int64, "-7", "1099511627776", numbers},
		{types.Float32, "-1.5", `"NaN"`, nil},
		{types.Float64, "1e300", `"NaN"`, nil},
		{iceberg.DecimalTypeOf(9, 2), `"-12.34"`, `"1.28"`, numbers[:1]},
		{iceberg.DecimalTypeOf(38, 10), `"-1234567890123456789012345678.0123456789"`, `"0"`, numbers[:1]},
		{types.Date, `"1969-12-31"`, `"2026-03-01"`, times[:3]},
		{types.Time, `"00:00:00.000001"`, `"23:59:59.999999"`, numbers[:1]},
		{types.Timestamp, `"1969-12-31T23:59:59.999999"`, `"9999-01-01T00:00:00"`, times},
		{types.TimestampTz, `"1500-01-01T00:00:00Z"`, `"2026-03-01T08:00:00.000001Z"`, times},
		{types.TimestampNs, `"1969-12-31T23:59:59.999999999"`, `"2026-03-01T08:00:00.000000001"`, times},
		{types.TimestampTzNs, `"1969-12-31T23:59:59.999999999Z"`, `"2026-03-01T08:00:00.000000001Z"`, times},
		{types.String, `""`, `"é/../a long value"`, numbers},
		{iceberg.FixedTypeOf(3), `"AAH/"`, `"////"`, []string{"%s", "bucket(16, %s)"}},
		{types.Binary, `""`, `"AAH/"`, numbers},
	} {
		t.Run(c.typ.String(), func(t *testing.T) {
			t.Parallel()
			// One column for each transform, as a spec may not hold two time units of one.
			fields := []iceberg.NestedField{{ID: 1, Name: "id", Type: types.Int64}}
			def := catalog.Definition{FormatVersion: 3}
			for i, transform := range append([]string{"%s"}, c.transforms...) {
				fields = append(fields, iceberg.NestedField{ID: i + 2, Name: fmt.Sprint("c", i), Type: c.typ})
				def.PartitionBy = append(def.PartitionBy, fmt.Sprintf(transform, fmt.Sprint("c", i)))
			}
			def.Schema = iceberg.NewSchema(0, fields...)
			r := newFixture(t, def)
			r.mergeKeepsPartitions(func(n int64) (members []string) {
				for _, field := range fields[1:] {
					members = append(members, fmt.Sprintf("%q:%s", field.Name, []string{c.a, c.b, "null"}[n%3]))
				}
				return members
			}, func() {})
			require.Len(t, slices.Compact(slices.Sorted(maps.Values(r.partitions()))), 3)
			require.Equal(t, []int64{2, 5}, r.IDs(table.WithRowFilter(iceberg.IsNull(iceberg.Reference("c0")))))
			r.exact(mergeFanIn)
		})
	}
}

func TestDecimalPartitions(t *testing.T) {
	partitioned := func(by ...string) *fixture {
		return newFixture(t, catalog.Definition{PartitionBy: by, Schema: iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64},
			iceberg.NestedField{ID: 2, Name: "c", Type: iceberg.DecimalTypeOf(9, 2)})})
	}
	r := partitioned("truncate(200, c)")
	r.mergeKeepsPartitions(func(n int64) []string { return numbered(n - 4) }, func() {})
	require.Len(t, slices.Compact(slices.Sorted(maps.Values(r.partitions()))), 4)

	// Another engine can make a spec that we would refuse to create.
	r = partitioned()
	spec := iceberg.NewPartitionSpecID(1,
		iceberg.PartitionField{SourceIDs: []int{2}, FieldID: 1000, Name: "c", Transform: iceberg.IdentityTransform{}},
		iceberg.PartitionField{SourceIDs: []int{2}, FieldID: 1001, Name: "c_trunc", Transform: iceberg.TruncateTransform{Width: 200}})
	r.Update(table.NewAddPartitionSpecUpdate(&spec, false), table.NewSetDefaultSpecUpdate(-1))
	r.halts(r.strict().Append(t.Context(), r.batch(0, 1, `"c":1`)), "cannot write manifests")
	r.exact(0)
}

// addColumn adds the column c, and partitions by it under each of names.
func (r *fixture) addColumn(typ iceberg.Type, names ...string) {
	r.retype(typ)
	var fields []iceberg.PartitionField
	for i, name := range names {
		var transform iceberg.Transform = iceberg.IdentityTransform{}
		if i > 0 {
			transform = iceberg.BucketTransform{NumBuckets: 100 + i}
		}
		fields = append(fields, iceberg.PartitionField{SourceIDs: []int{2}, FieldID: 1000 + i, Name: name, Transform: transform})
	}
	r.Update(table.NewAddPartitionSpecUpdate(new(iceberg.NewPartitionSpecID(1, fields...)), false), table.NewSetDefaultSpecUpdate(-1))
}

func (r *fixture) retype(typ iceberg.Type) {
	meta := r.Meta()
	testkit.Must(r.Table.Table.Evolve(r.Context(), meta, iceberg.NewSchema(0, meta.CurrentSchema().Field(0), iceberg.NestedField{ID: 2, Name: "c", Type: typ})))
}

func numbered(n int64) []string { return []string{fmt.Sprintf(`"c":%d`, n)} }

func TestMergeAfterTheTableHasChanged(t *testing.T) {
	types := iceberg.PrimitiveTypes
	unpartition := func(r *fixture) { r.Update(table.NewSetDefaultSpecUpdate(0)) }
	for name, c := range map[string]struct {
		typ   iceberg.Type
		alter func(*fixture)
	}{
		"older spec":      {types.Int32, unpartition},
		"int to long":     {types.Int32, func(r *fixture) { r.retype(types.Int64) }},
		"float to double": {types.Float32, func(r *fixture) { r.retype(types.Float64) }},
		"wider decimal":   {iceberg.DecimalTypeOf(4, 2), func(r *fixture) { r.retype(iceberg.DecimalTypeOf(20, 2)) }},
		"dropped source column": {types.Int32, func(r *fixture) {
			unpartition(r)
			r.Update(table.NewSetCurrentSchemaUpdate(0))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(r *fixture) {
				r.addColumn(c.typ, "c")
				r.mergeKeepsPartitions(numbered, func() { c.alter(r) })
				r.append(mergeFanIn, mergeFanIn+1)
				r.exact(mergeFanIn + 1)
			})
		})
	}
}

func TestPartitionNamesThatAvroForbids(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.addColumn(iceberg.PrimitiveTypes.Int32, "my-col", "my_x2Dcol", "a.b", "é", "1st")
		r.mergeKeepsPartitions(numbered, func() {})
		for _, entry := range r.entries() {
			require.Len(r, entry.DataFile().Partition(), 5)
			require.NotContains(r, slices.Collect(maps.Values(entry.DataFile().Partition())), nil)
		}
		require.Equal(r, []int64{5}, r.IDs(table.WithRowFilter(iceberg.EqualTo(iceberg.Reference("c"), int32(5)))))
	})
}

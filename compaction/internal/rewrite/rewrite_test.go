package rewrite

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/checkpoint"
	"ingest/internal/iceberg/live"
	"ingest/internal/testkit"
	"ingest/writer"
)

// numbers returns a table with one file, whose rows have n from 0 to 3.
func numbers(t *testing.T, version int) (*fixture, iceberg.ManifestEntry) {
	r := newFixture(t, version, 8<<20, fields(field(2, "n", "long")))
	return r, entry(r.write(iceberg.EntryContentData, r.schema(0), []object{{"n": 0}, {"n": 1}, {"n": 2}, {"n": 3}}).Build(), 1)
}

func TestCarryKnowsWhenARewriteIsStale(t *testing.T) {
	r, data := numbers(t, 3)
	path := data.DataFile().FilePath()
	equal := func(n int, sequence int64) iceberg.ManifestEntry {
		return entry(r.write(iceberg.EntryContentEqDeletes, r.schema(0), []object{{"n": n}}).EqualityFieldIDs([]int{2}).Build(), sequence)
	}
	first, second := r.positionFile([]object{{"file_path": path, "pos": 0}}), equal(1, 5)
	type list = []iceberg.ManifestEntry
	result := r.run(Input{Data: data, Deletes: list{first, second}})
	for _, c := range []struct {
		name  string
		now   list
		stale bool
	}{
		{"the position delete was rolled back", list{second}, true},
		{"and still is", list{second}, true},
		{"the equality delete was rolled back", list{first}, true},
		{"a vector supersedes the position", live.NewIndex(r.cfg.Meta, list{first, second, r.vector(path, []int64{2})}, nil).For(data), true},
		{"an old equality delete turned up", list{first, second, equal(2, planned)}, true},
		{"a new equality delete will apply by itself", list{first, second, equal(2, planned+1)}, false},
		{"the position moved to a vector", list{second, r.vector(path, []int64{0})}, false},
		{"a dropped row was deleted again", list{second, r.vector(path, []int64{0, 1})}, false},
	} {
		files, err := result.Carry(t.Context(), []list{c.now})
		if require.Empty(t, files, c.name); c.stale {
			require.ErrorIs(t, err, checkpoint.ErrStale, c.name)
		} else {
			require.NoError(t, err, c.name)
		}
	}

	late := []list{{second, r.vector(path, []int64{0, 3})}}
	r.faults.Next("put", testkit.FailBefore)
	_, err := result.Carry(t.Context(), late)
	require.ErrorIs(t, err, testkit.ErrInjected)
	files, err := result.Carry(t.Context(), late)
	require.NoError(t, err)
	require.Equal(t, []string{`{"_last_updated_sequence_number":null,"_row_id":null,"n":2,"part":null}`}, r.scan(result.Files, files))

	files, err = result.Carry(t.Context(), []list{{first, second}})
	require.NoError(t, err)
	require.Empty(t, files, "the late delete was rolled back")
}

func TestRunRefuses(t *testing.T) {
	stop := errors.New("stop")
	for want, change := range map[string]func(r *fixture, in Input) []Input{
		"twice": func(_ *fixture, in Input) []Input { return []Input{in, in} },
		"different partitions": func(r *fixture, in Input) []Input {
			b, err := iceberg.NewDataFileBuilder(*r.cfg.Meta.PartitionSpecByID(1), iceberg.EntryContentData, "x", iceberg.ParquetFile, map[int]any{1000: nil}, nil, nil, 1, 1)
			require.NoError(r.t, err)
			return []Input{in, {Data: entry(b.Build(), 1)}}
		},
		"lacks column": func(r *fixture, in Input) []Input {
			other := iceberg.NewSchema(0, r.schema(0).Field(1))
			in.Deletes = append(in.Deletes, entry(r.write(iceberg.EntryContentEqDeletes, other, []object{{"part": 7}}).EqualityFieldIDs([]int{2}).Build(), 9))
			return []Input{in}
		},
		"no such file": func(r *fixture, in Input) []Input {
			in.Deletes = append(in.Deletes, r.positionFile(nil))
			require.NoError(r.t, os.Remove(in.Deletes[0].DataFile().FilePath()))
			return []Input{in}
		},
		"writable directory": func(r *fixture, in Input) []Input {
			r.sortBy(ascending(2, iceberg.IdentityTransform{}))
			r.cfg.SpillDir = in.Data.DataFile().FilePath()
			return []Input{in}
		},
		"field 9": func(r *fixture, in Input) []Input {
			r.sortBy(ascending(9, iceberg.IdentityTransform{}))
			return []Input{in}
		},
		"stop": func(r *fixture, in Input) []Input {
			r.cfg.Pace = func(context.Context, int64) error { return stop }
			return []Input{in}
		},
		"is down": func(r *fixture, in Input) []Input {
			r.faults.Always("put|upload", testkit.Fail(errors.New("the store is down")))
			return []Input{in}
		},
	} {
		t.Run(want, func(t *testing.T) {
			r, data := numbers(t, 2)
			inputs := change(r, Input{Data: data})
			_, err := Run(t.Context(), r.cfg, inputs)
			require.ErrorContains(t, err, want)
		})
	}
}

func TestSortKeys(t *testing.T) {
	identity := iceberg.IdentityTransform{}
	for _, c := range []struct {
		typ       string
		transform iceberg.Transform
		values    []any
		want      []int
	}{
		{"boolean", identity, []any{true, false}, []int{1, 0}},
		{"decimal(30, 1)", identity, []any{"99999999999999999999999.0", "-0.1", "0.1", "-99999999999999999999999.0"}, []int{3, 1, 2, 0}},
		{"decimal(9, 1)", iceberg.TruncateTransform{Width: 10}, []any{"0.9", "0.1", "-0.1"}, []int{2, 0, 1}},
		{"uuid", identity, []any{"f0000000-0000-0000-0000-000000000000", "10000000-0000-0000-0000-000000000000"}, []int{1, 0}},
		{"timestamptz", iceberg.DayTransform{}, []any{5, 0, -1, -86_400_000_000, -86_400_000_001}, []int{4, 2, 3, 0, 1}},
		{"timestamp_ns", iceberg.HourTransform{}, []any{5, 0, -1}, []int{2, 0, 1}},
		{"date", iceberg.MonthTransform{}, []any{31, 30, 0, -1}, []int{3, 1, 2, 0}},
		{"long", iceberg.BucketTransform{NumBuckets: 16}, []any{1, 34, 0, 2}, []int{1, 0, 3, 2}}, // buckets 4, 3, 12 and 4
		{"string", iceberg.TruncateTransform{Width: 1}, []any{"éb", "éa", ""}, []int{2, 0, 1}},
		{"long", iceberg.VoidTransform{}, []any{2, 1}, []int{0, 1}},
	} {
		t.Run(fmt.Sprint(c.transform, c.typ), func(t *testing.T) {
			r := newFixture(t, 3, 8<<20, fields(field(2, "v", c.typ), field(3, "i", "int")))
			var rows []object
			for i, v := range c.values {
				rows = append(rows, object{"v": v, "i": i})
			}
			r.sortBy(ascending(2, c.transform))
			result := r.run(Input{Data: entry(r.write(iceberg.EntryContentData, r.schema(0), rows).Build(), 1)})
			var got []int
			for _, i := range r.readTable(result.Files[0]).Column(1).Data().Chunk(0).(*array.Int32).Int32Values() {
				got = append(got, int(i))
			}
			require.Equal(t, c.want, got)
		})
	}
}

// ingested writes a file as the daemon does.
func (r *fixture) ingested(fill func(*array.RecordBuilder)) Input {
	s, err := table.SchemaToArrowSchema(r.schema(0), nil, false, false)
	require.NoError(r.t, err)
	b := array.NewRecordBuilder(memory.DefaultAllocator, s)
	fill(b)
	w, err := writer.New(writer.Config{Schema: r.schema(0), Location: r.dir, Store: r.cfg.Store, Memory: writer.NewBudget(1 << 30).Account(),
		Properties: iceberg.Properties{"write.parquet.page-size-bytes": "65536", "write.parquet.dict-size-bytes": "65536"}})
	require.NoError(r.t, err)
	require.NoError(r.t, w.Write(r.t.Context(), b.NewRecordBatch()))
	files, err := w.Close(r.t.Context())
	require.NoError(r.t, err)
	return Input{Data: entry(files[0], 1)}
}

func TestVersion3TypesSurviveASort(t *testing.T) {
	r := newFixture(t, 3, 8<<20, fields(field(2, "v", "variant"), field(3, "g", "geometry"), field(4, "u", "unknown"), field(5, "t", "timestamp_ns")))
	in := r.ingested(func(b *array.RecordBuilder) {
		for _, n := range []byte{2, 0, 1} {
			for i, f := range b.Fields() {
				if extension, ok := f.(interface{ StorageBuilder() array.Builder }); ok {
					f = extension.StorageBuilder()
				}
				switch {
				case n == 0 || i == 2:
					f.AppendNull()
				case i == 0:
					v := f.(*array.StructBuilder)
					v.Append(true)
					v.FieldBuilder(0).(*array.BinaryBuilder).Append([]byte{1, 0, 0})
					v.FieldBuilder(1).(*array.BinaryBuilder).Append([]byte{12, n})
				case i == 1:
					f.(*array.BinaryBuilder).Append(append([]byte{1, 1, 0, 0, 0}, bytes.Repeat([]byte{n}, 16)...))
				default:
					require.NoError(t, f.AppendValueFromString(map[int]string{3: "2020-01-01T00:00:00.00000000", 4: ""}[i]+fmt.Sprint(n)))
				}
			}
		}
	})
	r.sortBy(ascending(4, iceberg.IdentityTransform{}), ascending(5, iceberg.IdentityTransform{}))
	before, after := r.readTable(in.Data.DataFile()), r.readTable(r.run(in).Files[0])
	for i := range int(before.NumCols()) {
		for to, from := range []int64{1, 2, 0} {
			require.True(t, array.SliceEqual(before.Column(i).Data().Chunk(0), from, from+1, after.Column(i).Data().Chunk(0), int64(to), int64(to+1)), before.Column(i).Name())
		}
	}
}

// With far more rows than memory, files still reach their size, and a sorted row is found again.
func TestLargeRewriteWithLittleMemory(t *testing.T) {
	const share, files, each = 8 << 20, 4, 30_000
	r := newFixture(t, 2, share, fields(field(2, "n", "long"), field(3, "noise", "binary")))
	random, noise := rand.NewChaCha8([32]byte{}), make([]byte, 300)
	order := rand.New(random).Perm(files * each)
	var inputs []Input
	for part := range slices.Chunk(order, each) {
		inputs = append(inputs, r.ingested(func(b *array.RecordBuilder) {
			for _, n := range part {
				_, _ = random.Read(noise)
				b.Field(0).(*array.Int64Builder).Append(int64(n))
				b.Field(1).(*array.BinaryBuilder).Append(noise)
				b.Field(2).AppendNull()
			}
		}))
	}
	var peak int64
	r.cfg.Pace = func(context.Context, int64) error {
		peak = max(peak, r.cfg.Memory.Used())
		return nil
	}
	for _, sorted := range []bool{false, true} {
		if sorted {
			r.sortBy(ascending(2, iceberg.IdentityTransform{}))
		}
		peak, r.cfg.TargetFileSize = 0, 1<<20
		r.run(inputs...)
		require.LessOrEqual(t, peak, int64(share))

		r.cfg.TargetFileSize = 24 << 20
		result := r.run(inputs...)
		require.LessOrEqual(t, peak, int64(share/2+minStreamingBudget))
		require.Len(t, result.Files, 2)
		require.InEpsilon(t, r.cfg.TargetFileSize, result.Files[0].FileSizeBytes(), 0.1)

		now, dead := make([][]iceberg.ManifestEntry, files), []int{}
		for i, in := range inputs {
			var rows []object
			for p := i; p < each; p += 997 {
				rows, dead = append(rows, object{"file_path": in.Data.DataFile().FilePath(), "pos": p}), append(dead, order[i*each+p])
			}
			now[i] = append(now[i], r.positionFile(rows))
		}
		carried, err := result.Carry(t.Context(), now)
		require.NoError(t, err)
		var all, hit []int
		for i, f := range result.Files {
			first := len(all)
			for _, chunk := range r.readTable(f).Column(0).Data().Chunks() {
				for _, n := range chunk.(*array.Int64).Int64Values() {
					all = append(all, int(n))
				}
			}
			require.EqualValues(t, slices.Min(all[first:]), binary.LittleEndian.Uint64(f.LowerBoundValues()[2]))
			for _, p := range r.readTable(carried[i]).Column(1).Data().Chunk(0).(*array.Int64).Int64Values() {
				hit = append(hit, all[first+int(p)])
			}
		}
		require.ElementsMatch(t, dead, hit)
		require.True(t, sorted && slices.IsSorted(all) || !sorted && slices.Equal(order, all))
	}
}

// BenchmarkSmallFiles compacts 2,000 files of 500 rows and 20 columns. Run it with -cpu 1 to see its CPU time.
func BenchmarkSmallFiles(b *testing.B) {
	var columns []string
	for i := range 19 {
		columns = append(columns, field(i+2, fmt.Sprint("c", i), []string{"long", "string", "double"}[i%3]))
	}
	r, random := newFixture(b, 2, 64<<20, fields(columns...)), rand.New(rand.NewPCG(1, 1))
	inputs := make([]Input, 2000)
	for i := range inputs {
		inputs[i] = r.ingested(func(rows *array.RecordBuilder) {
			for c, f := range rows.Fields() {
				for range 500 {
					switch n := random.Int64N(1 << (40 - 2*c)); f := f.(type) {
					case *array.Int64Builder:
						f.Append(n)
					case *array.StringBuilder:
						f.Append(fmt.Sprint("value-", n))
					case *array.Float64Builder:
						f.Append(float64(n) / 100)
					default:
						f.AppendNull()
					}
				}
			}
		})
	}
	run := func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			r.run(inputs...).Close()
		}
	}
	b.Run("unsorted", run)
	r.sortBy(ascending(2, iceberg.IdentityTransform{}))
	b.Run("sorted", run)
}

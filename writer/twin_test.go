package writer

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
)

// plainShredder is the textbook way to levels and values, a row at a time.
type plainShredder struct {
	columns [][]parquet.Value
	index   map[int]int // of a column, by field ID
	types   []parquet.Type
}

func (s *plainShredder) shred(f iceberg.NestedField, v any, rep, def, depth int) {
	if v != nil && !f.Required {
		def++
	}
	items, _ := v.([]any)
	switch t := f.Type.(type) {
	case *iceberg.StructType:
		for i, child := range t.FieldList {
			if v == nil {
				s.shred(child, nil, rep, def, depth)
			} else {
				s.shred(child, items[i], rep, def, depth)
			}
		}
	case *iceberg.ListType, *iceberg.MapType:
		if len(items) == 0 {
			s.shred(element(t), nil, rep, def, depth+1)
		}
		for _, item := range items {
			s.shred(element(t), item, rep, def+1, depth+1)
			rep = depth + 1
		}
	default:
		i := s.index[f.ID]
		s.columns[i] = append(s.columns[i], plainValue(s.types[i], v).Level(rep, def, i))
	}
}

func plainValue(t parquet.Type, v any) parquet.Value {
	if v == nil {
		return parquet.NullValue()
	}
	if d, ok := v.(iceberg.DecimalLiteral); ok {
		n := d.Val.BigInt()
		switch t.Kind() {
		case parquet.Int32:
			return parquet.Int32Value(int32(n.Int64()))
		case parquet.Int64:
			return parquet.Int64Value(n.Int64())
		}
		n.Mod(n, new(big.Int).Lsh(big.NewInt(1), uint(8*t.Length())))
		return parquet.FixedLenByteArrayValue(n.FillBytes(make([]byte, t.Length())))
	}
	b, _ := v.(iceberg.Literal).MarshalBinary()
	return t.Kind().Value(b)
}

// plainTwin writes rows with parquet-go's column writers, in the schema of a file of ours.
func plainTwin(t *testing.T, ours []byte, schema *iceberg.Schema, rows []any) ([]byte, *plainShredder) {
	t.Helper()
	f, err := parquet.OpenFile(bytes.NewReader(ours), int64(len(ours)))
	require.NoError(t, err)
	s := &plainShredder{index: map[int]int{}}
	for _, path := range f.Schema().Columns() {
		leaf, _ := f.Schema().Lookup(path...)
		s.index[leaf.Node.ID()] = leaf.ColumnIndex
		s.types = append(s.types, leaf.Node.Type())
		s.columns = append(s.columns, nil)
	}
	root := schema.AsStruct()
	for _, row := range rows {
		s.shred(iceberg.NestedField{Type: &root, Required: true}, row, 0, 0, 0)
	}
	var out bytes.Buffer
	w := parquet.NewWriter(&out, f.Schema(), parquet.Compression(&parquet.Uncompressed))
	for i, c := range w.ColumnWriters() {
		_, err := c.WriteRowValues(s.columns[i])
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes(), s
}

// levelsAndValues reads a file with parquet-go, which also checks each page's CRC.
func levelsAndValues(t *testing.T, data []byte) (out []string) {
	t.Helper()
	r := parquet.NewReader(bytes.NewReader(data))
	defer r.Close()
	row := make([]parquet.Row, 1)
	for range r.NumRows() {
		n, err := r.ReadRows(row)
		require.Equal(t, 1, n, "%v", err)
		for _, v := range row[0] {
			out = append(out, fmt.Sprintf("column %d rep %d def %d: %x", v.Column(), v.RepetitionLevel(), v.DefinitionLevel(), v.Bytes()))
		}
	}
	return out
}

// FuzzFiles holds files of random schemas to arrow-go's reader, and their levels and values to parquet-go's writer.
func FuzzFiles(f *testing.F) {
	for seed := range uint64(150) {
		f.Add(seed, []byte{})
	}
	f.Fuzz(func(t *testing.T, seed uint64, choices []byte) {
		g := &generator{Rand: testkit.SteeredRand(seed, choices)}
		schema := iceberg.NewSchema(0, g.fields(3)...)
		r := newChecked(t, Config{Schema: schema, Workers: 1 + g.IntN(3), Properties: iceberg.Properties{
			"write.parquet.compression-codec":    pick(g, "", "zstd", "ZSTD", "snappy", "gzip", "lz4", "brotli", "uncompressed"),
			"write.parquet.page-row-limit":       pick(g, "", "7", "40"),
			"write.parquet.dict-size-bytes":      pick(g, "", "", "60"),
			"write.parquet.row-group-size-bytes": pick(g, "", "", "2000"),
		}})
		var want []any
		for range 1 + g.IntN(4) {
			rows := g.rows(schema, pick(g, 1, 9, 120), pick(g, 0, 0.3, 1), pick(g, 1, 4, 1000))
			lo := pick(g, 0, g.IntN(len(rows)))
			hi := pick(g, len(rows), lo+1+g.IntN(len(rows)-lo))
			whole := toArrow(t, r.mem, schema, rows)
			require.NoError(t, r.writeRecord(whole.NewSlice(int64(lo), int64(hi))))
			whole.Release()
			want = append(want, rows[lo:hi]...)
		}
		files := r.close()
		require.Len(t, files, 1)
		requireRows(t, want, r.read(files[0]))

		twin, shredded := plainTwin(t, r.bytes(files[0]), schema, want)
		require.Equal(t, levelsAndValues(t, twin), levelsAndValues(t, r.bytes(files[0])))
		requireFooter(t, r.bytes(files[0]), files[0], shredded)
		requireMetrics(t, files[0], schema.Fields(), want)
	})
}

// requireFooter checks each chunk's place and statistics against its values.
func requireFooter(t *testing.T, data []byte, df iceberg.DataFile, s *plainShredder) {
	t.Helper()
	f, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	require.Len(t, f.Metadata().ColumnOrders, len(s.columns))
	offset, sizes := int64(len(magic)), make([]int64, len(s.columns))
	var splits []int64
	for _, group := range f.Metadata().RowGroups {
		splits = append(splits, offset)
		for i, c := range group.Columns {
			m, typ := c.MetaData, s.types[i]
			require.Contains(t, []int64{m.DictionaryPageOffset, m.DataPageOffset}, offset)
			offset += m.TotalCompressedSize
			sizes[i] += m.TotalCompressedSize

			var nulls, nans int64
			var values []parquet.Value
			for _, v := range s.columns[i][:m.NumValues] {
				switch {
				case v.IsNull():
					nulls++
				case v.Kind() == parquet.Float && math.IsNaN(float64(v.Float())), v.Kind() == parquet.Double && math.IsNaN(v.Double()):
					nans++
				default:
					values = append(values, v)
				}
			}
			s.columns[i] = s.columns[i][m.NumValues:]
			require.Equal(t, nulls, m.Statistics.NullCount)
			mixed := typ.String() == "UUID" && mixedSigns(values, parquet.Value.Bytes)
			require.Equal(t, nans == 0 && len(values) > 0 && !mixed, m.Statistics.MinValue != nil)
			if m.Statistics.MinValue == nil {
				continue
			}
			lo, hi := typ.Kind().Value(m.Statistics.MinValue), typ.Kind().Value(m.Statistics.MaxValue)
			tightLo, tightHi := len(m.Statistics.MinValue) >= statsLength, len(m.Statistics.MaxValue) > statsLength/2
			for _, v := range values {
				above, below := typ.Compare(v, lo), typ.Compare(v, hi)
				require.True(t, above >= 0 && below <= 0, "%v is outside %v to %v", v, lo, hi)
				tightLo, tightHi = tightLo || above == 0, tightHi || below == 0
			}
			require.True(t, tightLo && tightHi, "the bounds of %v are loose", m.PathInSchema)
		}
	}
	require.Equal(t, splits, df.SplitOffsets())
	for id, i := range s.index {
		require.Equal(t, sizes[i], df.ColumnSizes()[id])
	}
}

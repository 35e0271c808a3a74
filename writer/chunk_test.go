package writer

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
)

func TestDictionariesAreUsedWhileTheyPay(t *testing.T) {
	const n = 25_000
	g := newGenerator(1)
	for name, c := range map[string]struct {
		value          func(i int) int
		indexed, plain bool
	}{
		"few values":             {func(i int) int { return i % 300 }, true, false},
		"one value":              {func(int) int { return 1 }, true, false},
		"all distinct":           {func(i int) int { return i }, false, true},
		"too few repeats to pay": {func(i int) int { return i - i/100 }, true, true},
		"outgrows its limit":     {func(i int) int { return max(0, i-5000) * g.IntN(1000) }, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newChecked(t, Config{Schema: schemaOf(iceberg.StringType{}, iceberg.Int64Type{}), Properties: iceberg.Properties{
				"write.parquet.page-row-limit":  "2500",
				"write.parquet.dict-size-bytes": map[bool]string{true: "50000"}[name == "outgrows its limit"],
			}})
			rows := make([]any, n)
			for i := range rows {
				v := c.value(i)
				rows[i] = []any{iceberg.StringLiteral(fmt.Sprint(v)), iceberg.Int64Literal(v)}
			}
			r.write(rows...)
			df := r.close()[0]
			requireRows(t, rows, r.read(df))
			requireMetrics(t, df, r.cfg.Schema.Fields(), rows)
			for _, chunk := range r.open(df).MetaData().RowGroups[0].Columns {
				pages := map[string]int32{}
				for _, s := range chunk.MetaData.EncodingStats {
					pages[s.PageType.String()+" "+s.Encoding.String()] += s.Count
				}
				indexed, plain := pages["DATA_PAGE PLAIN_DICTIONARY"], pages["DATA_PAGE PLAIN"]
				require.EqualValues(t, 10, indexed+plain)
				require.Equal(t, c.indexed, indexed > 0)
				require.Equal(t, c.indexed, chunk.MetaData.IsSetDictionaryPageOffset())
				require.Equal(t, c.plain, plain > 0)
			}
		})
	}
}

func TestPagesClaimNoStatistics(t *testing.T) {
	r := newChecked(t, Config{Schema: schemaOf(iceberg.Int32Type{})})
	r.write(column1(nil, iceberg.Int32Literal(1))...)
	pages, err := r.open(r.close()[0]).RowGroup(0).GetColumnPageReader(0)
	require.NoError(t, err)
	require.True(t, pages.Next())
	require.Contains(t, fmt.Sprintf("%+v", pages.Page()), "HasNullCount:false")
}

func TestTextWithoutRepeatsIsCompressed(t *testing.T) {
	g := newGenerator(1)
	page := make([]byte, 4000)
	for i := range page {
		page[i] = byte('0' + g.IntN(64))
	}
	out, err := zstdEncoder(1)(nil, page)
	require.NoError(t, err)
	require.Less(t, len(out), 3200)
}

func TestDictionaryAgreesWithAMap(t *testing.T) {
	g := newGenerator(1)
	d, known, sc := newDictionary(0), map[string]int32{}, new(scratch)
	for range 50 {
		var want []int32
		sc.plain = nil
		for range 300 {
			v := make([]byte, g.IntN(short+2)) // zeros but for a byte, so that values barely differ
			if len(v) > 0 {
				v[g.IntN(len(v))] = byte(g.IntN(20))
			}
			if _, ok := known[string(v)]; !ok {
				known[string(v)] = int32(len(known))
			}
			want = append(want, known[string(v)])
			sc.plain = append(append(sc.plain, byte(len(v)), 0, 0, 0), v...)
		}
		sc.plain = slices.Clip(sc.plain)
		d.values = trialValues // whether it pays is not in question
		require.True(t, d.encode(sc, len(want), &settings{dictionarySize: 1 << 20}, false))
		require.Equal(t, want, sc.indexes)
	}
}

func TestCrowdedPartitionsKeepOnlySmallDictionaries(t *testing.T) {
	for _, c := range []struct {
		distinct      int
		crowded, want bool
	}{{3000, true, true}, {30_000, true, false}, {30_000, false, true}} {
		g, sc := newGenerator(1), new(scratch)
		for range 4000 {
			sc.plain = binary.LittleEndian.AppendUint64(sc.plain, uint64(g.IntN(c.distinct)))
		}
		require.Equal(t, c.want, newDictionary(8).encode(sc, 4000, &settings{dictionarySize: 1 << 20, crowded: c.crowded}, false), "%+v", c)
	}
}

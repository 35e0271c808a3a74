package writer

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
)

// metricsMode is one of the constants below, or the length that bounds are cut to.
type metricsMode int32

const (
	noMetrics     metricsMode = -1
	countsOnly    metricsMode = 0
	defaultBounds metricsMode = 16
	fullBounds    metricsMode = math.MaxInt32
)

func parseMetricsMode(text string, otherwise metricsMode) metricsMode {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "none":
		return noMetrics
	case "counts":
		return countsOnly
	case "full":
		return fullBounds
	}
	if rest, ok := strings.CutPrefix(text, "truncate("); ok {
		if n, err := strconv.ParseInt(strings.TrimSuffix(rest, ")"), 10, 32); err == nil && n > 0 {
			return metricsMode(n)
		}
	}
	return otherwise
}

// setMetricsModes follows Iceberg's Java writer: a table that sets no default
// gets metrics for a limited number of columns, which keeps manifests small.
func setMetricsModes(columns []*column, fields []iceberg.NestedField, p iceberg.Properties) {
	const prefix = "write.metadata.metrics."
	text, configured := p[prefix+"default"]
	mode := parseMetricsMode(text, defaultBounds)
	limit, err := strconv.Atoi(strings.TrimSpace(p[prefix+"max-inferred-column-defaults"]))
	if err != nil || limit < 0 {
		limit = 100
	}
	var first map[int]bool
	if !configured && len(columns) > limit {
		first = map[int]bool{}
		pickColumns(fields, limit, first)
	}
	for _, c := range columns {
		c.metrics = mode
		if first != nil && !first[c.id] {
			c.metrics = noMetrics
		}
		if text, ok := p[prefix+"column."+c.name]; ok {
			c.metrics = parseMetricsMode(text, mode)
		}
		if c.id == noID {
			c.metrics = noMetrics
		}
	}
}

// pickColumns adds the IDs of leaf fields to ids until it has limit of them. A
// struct's own leaves come before nested ones.
func pickColumns(fields []iceberg.NestedField, limit int, ids map[int]bool) {
	for _, f := range fields {
		if _, nested := f.Type.(iceberg.NestedType); !nested && len(ids) < limit {
			ids[f.ID] = true
		}
	}
	for _, f := range fields {
		if t, nested := f.Type.(iceberg.NestedType); nested {
			pickColumns(t.Fields(), limit, ids)
		}
	}
}

// dataFileSize estimates the memory of a DataFile and its partition.
func dataFileSize(columns []*column) int64 {
	size := int64(1500)
	for _, c := range columns {
		switch {
		case c.metrics == noMetrics:
		case c.maxRep > 0:
			size += 16
		case c.metrics == countsOnly:
			size += 56
		case c.width > 0:
			size += 128 + 2*int64(c.width)
		default:
			size += 128 + 2*int64(min(c.metrics, 256))
		}
	}
	return size
}

// dataFile describes the finished file for a manifest.
func (f *file) dataFile(l *layout, spec iceberg.PartitionSpec, partition map[int]any, size int64) (iceberg.DataFile, error) {
	b, err := iceberg.NewDataFileBuilder(spec, iceberg.EntryContentData, f.upload.location, iceberg.ParquetFile,
		partition, nil, nil, f.rows, size)
	if err != nil {
		return nil, err
	}
	n := len(l.columns)
	sizes, values, nulls := make(map[int]int64, n), make(map[int]int64, n), make(map[int]int64, n)
	nans, lower, upper := map[int]int64{}, make(map[int][]byte, n), make(map[int][]byte, n)
	for i, c := range l.columns {
		if c.metrics == noMetrics {
			continue
		}
		var s stats
		for _, g := range f.groups {
			sizes[c.id] += g.chunks[i].size
			s.merge(c, &g.chunks[i].stats)
		}
		if _, variant := c.typ.(iceberg.VariantType); variant {
			for _, g := range f.groups {
				sizes[c.id] += g.chunks[i+1].size
			}
		}
		// Within lists and maps, Parquet's counts do not tell a null from an empty
		// collection, and no filter could use bounds.
		if c.maxRep > 0 {
			continue
		}
		values[c.id], nulls[c.id] = s.values, s.nulls
		if c.order == byFloat {
			nans[c.id] = s.nans
		}
		if s.bounded() && c.metrics != countsOnly {
			lo, hi := icebergBounds(c, s.min, s.max)
			if lower[c.id] = lo; hi != nil {
				upper[c.id] = hi
			}
		}
	}
	offsets := make([]int64, len(f.groups))
	for i, g := range f.groups {
		offsets[i] = g.offset
	}
	return b.ColumnSizes(sizes).ValueCounts(values).NullValueCounts(nulls).NaNValueCounts(nans).
		LowerBoundValues(lower).UpperBoundValues(upper).SplitOffsets(offsets).Build(), nil
}

// icebergBounds turns PLAIN bounds into the spec's single-value form. hi is nil
// if there is no upper bound that is short enough.
func icebergBounds(c *column, lo, hi []byte) (_, _ []byte) {
	if _, decimal := c.typ.(iceberg.DecimalType); decimal {
		if c.order == byInteger {
			lo = binary.BigEndian.AppendUint64(nil, uint64(integer(lo)))
			hi = binary.BigEndian.AppendUint64(nil, uint64(integer(hi)))
		}
		return shortest(lo), shortest(hi)
	}
	if c.width == 0 {
		return truncateBounds(c, lo, hi, int(c.metrics))
	}
	return lo, hi
}

// shortest drops the leading bytes of a big-endian integer that only repeat its sign.
func shortest(b []byte) []byte {
	for len(b) > 1 && int8(b[0]) == int8(b[1])>>7 {
		b = b[1:]
	}
	return b
}

// truncateBounds cuts bounds to n characters of a string, or n bytes of
// anything else. hi is nil if no such value is as large as the one given.
func truncateBounds(c *column, lo, hi []byte, n int) (_, _ []byte) {
	if _, text := c.typ.(iceberg.StringType); text {
		return firstRunes(lo, n), upperText(hi, n)
	}
	return lo[:min(len(lo), n)], upperBytes(hi, n)
}

func firstRunes(text []byte, n int) []byte {
	if len(text) <= n {
		return text
	}
	end := 0
	for ; n > 0 && end < len(text); n-- {
		_, size := utf8.DecodeRune(text[end:])
		end += size
	}
	return text[:end]
}

func upperText(text []byte, n int) []byte {
	cut := firstRunes(text, n)
	if len(cut) == len(text) {
		return text
	}
	for len(cut) > 0 {
		r, size := utf8.DecodeLastRune(cut)
		cut = cut[:len(cut)-size]
		if r == utf8.MaxRune || r == utf8.RuneError && size == 1 {
			continue
		}
		if r++; !utf8.ValidRune(r) {
			r = 0xe000 // the first after the surrogates
		}
		return utf8.AppendRune(bytes.Clone(cut), r)
	}
	return nil
}

func upperBytes(b []byte, n int) []byte {
	if len(b) <= n {
		return b
	}
	for ; n > 0; n-- {
		if b[n-1] != 0xff {
			return append(bytes.Clone(b[:n-1]), b[n-1]+1)
		}
	}
	return nil
}

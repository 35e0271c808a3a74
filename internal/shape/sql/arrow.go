package sql

import (
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// load sets each of v's rows to the value at base+row in a.
func (v *vector) load(a arrow.Array, base int, rows []int32) {
	if a.NullN() == 0 {
		if len(rows) > 0 {
			clear(v.null[rows[0] : rows[len(rows)-1]+1])
		}
	} else {
		valid, first := a.NullBitmapBytes(), a.Data().Offset()+base
		for _, row := range rows {
			v.null[row] = len(valid) == 0 || bitutil.BitIsNotSet(valid, first+int(row))
		}
	}
	switch out := v.data.(type) {
	case slice[int64]:
		loadIntegers(out, a, base, rows)
	case slice[float64]:
		if floats, ok := a.(*array.Float32); ok {
			widen(out, floats.Values(), base, rows)
		} else {
			widen(out, a.(*array.Float64).Values(), base, rows)
		}
	case slice[decimal]:
		decimals := a.(*array.Decimal128)
		for _, row := range rows {
			out[row] = decimals.Value(base + int(row))
		}
	case slice[string]:
		loadBytes(out, a, base, rows)
	case slice[nested]:
		for _, row := range rows {
			out[row] = nested{a, base + int(row)}
		}
	}
}

// loadOne sets a row of v to the value at index in a.
func (v *vector) loadOne(row int32, a arrow.Array, index int) {
	v.load(a, index-int(row), allRows[row:row+1])
}

type number interface {
	~int32 | ~int64 | ~float32 | ~float64
}

func widen[From, To number](out []To, in []From, base int, rows []int32) {
	for _, row := range rows {
		out[row] = To(in[base+int(row)])
	}
}

func loadIntegers(out []int64, a arrow.Array, base int, rows []int32) {
	switch a := a.(type) {
	case *array.Int64:
		widen(out, a.Values(), base, rows)
	case *array.Int32:
		widen(out, a.Values(), base, rows)
	case *array.Timestamp:
		widen(out, a.Values(), base, rows)
	case *array.Date32:
		widen(out, a.Values(), base, rows)
	case *array.Time64:
		widen(out, a.Values(), base, rows)
	case *array.Boolean:
		for _, row := range rows {
			out[row] = truth(a.Value(base + int(row)))
		}
	}
}

func loadBytes(out []string, a arrow.Array, base int, rows []int32) {
	switch a := a.(type) {
	case *array.String:
		offsets, all := a.ValueOffsets(), asString(a.ValueBytes())
		for _, row := range rows {
			i := base + int(row)
			out[row] = all[offsets[i]-offsets[0] : offsets[i+1]-offsets[0]]
		}
	case array.ExtensionArray:
		loadBytes(out, a.Storage(), base, rows)
	case interface{ Value(int) []byte }:
		for _, row := range rows {
			out[row] = asString(a.Value(base + int(row)))
		}
	}
}

// sizeAt returns about how many bytes the value at index takes.
func sizeAt(a arrow.Array, index int) int {
	size := 8
	if a.DataType().ID() == arrow.NULL || a.IsNull(index) {
		return size
	}
	switch a := a.(type) {
	case *array.String:
		size += a.ValueLen(index)
	case interface{ Value(int) []byte }:
		size += len(a.Value(index))
	case *array.Struct:
		for i, field := range a.DataType().(*arrow.StructType).Fields() {
			size += len(field.Name) + sizeAt(a.Field(i), index)
		}
	case array.ListLike:
		for i, end := a.ValueOffsets(index); i < end; i++ {
			size += sizeAt(a.ListValues(), int(i))
		}
	}
	return size
}

// output collects the blocks of a result in Arrow's layout.
type output struct {
	t           *dataType
	rows, nulls int
	valid, data []byte
	offsets     []int32
	spans       []span // of a nested result
}

// span is a range of an array, or that many nulls if the array is nil.
type span struct {
	array    arrow.Array
	from, to int
}

func newOutput(t *dataType, rows int) *output {
	o := &output{t: t, rows: rows, valid: make([]byte, (rows+7)/8)}
	if fixed, ok := t.arrow.(arrow.FixedWidthDataType); ok && !t.kind.isNested() {
		o.data = make([]byte, (rows*fixed.BitWidth()+7)/8)
	} else if t.kind.isBytes() {
		o.offsets = make([]int32, rows+1)
	}
	return o
}

func (o *output) add(r *run, v *vector, rows []int32) {
	if o.offsets != nil {
		o.addBytes(r, v, rows)
	}
	if len(r.failures) == 0 && !v.mayHaveNulls(len(rows)) {
		bitutil.SetBitsTo(o.valid, int64(r.base), int64(len(rows)), true)
	} else {
		for _, row := range rows {
			valid := !v.isNull(row) && !r.failed[row]
			bitutil.SetBitTo(o.valid, r.base+int(row), valid)
			o.nulls += int(truth(!valid))
		}
	}
	switch k := o.t.kind; {
	case k.isNested():
		o.addSpans(values[nested](v), v.mask, r.base, rows)
	case k == doubleKind:
		store[float64, float64](o, v, r.base, rows)
	case k == floatKind:
		store[float64, float32](o, v, r.base, rows)
	case k == decimalKind:
		slice[decimal](arrow.GetData[decimal](o.data)[r.base:]).copyRows(v, rows)
	case k == booleanKind:
		in := values[int64](v)
		for _, row := range rows {
			i := uint(r.base + int(row))
			o.data[i/8] |= byte(in[row&v.mask]&1) << (i % 8)
		}
	case k == uuidKind:
		for _, row := range rows {
			if !v.isNull(row) {
				copy(o.data[16*(r.base+int(row)):], values[string](v)[row&v.mask])
			}
		}
	case k == dateKind || k.isInteger() && k != bigintKind:
		store[int64, int32](o, v, r.base, rows)
	case k != nullKind && !k.isBytes():
		store[int64, int64](o, v, r.base, rows)
	}
}

func store[From number, To int32 | int64 | float32 | float64](o *output, v *vector, base int, rows []int32) {
	out, in := arrow.GetData[To](o.data)[base:], values[From](v)
	for _, row := range rows {
		out[row] = To(in[row&v.mask])
	}
}

func (o *output) addBytes(r *run, v *vector, rows []int32) {
	texts, ends, data, size := values[string](v), o.offsets[r.base+1:], o.data, len(o.data)
	for _, row := range rows {
		if !v.isNull(row) && !r.failed[row] {
			if length := len(texts[row&v.mask]); size+length <= math.MaxInt32 {
				size += length
			} else {
				r.failRow(row, 0, "the results for one batch of records exceed 2 GiB")
			}
		}
		ends[row] = int32(size)
	}
	if size > cap(data) {
		// Expect the other blocks to be like those so far, within reason.
		expected := min((size/(r.base+len(rows))+2)*o.rows, 16*size)
		data = slices.Grow(data, max(size, expected)-len(data))
	}
	for _, row := range rows {
		if int(ends[row]) > len(data) {
			data = append(data, texts[row&v.mask]...)
		}
	}
	o.data = data
}

func (o *output) addSpans(in []nested, mask int32, base int, rows []int32) {
	for _, row := range rows {
		value := nested{index: base + int(row)}
		if bitutil.BitIsSet(o.valid, value.index) {
			value = in[row&mask]
		}
		if last := len(o.spans) - 1; last >= 0 && o.spans[last].array == value.array && o.spans[last].to == value.index {
			o.spans[last].to++
		} else {
			o.spans = append(o.spans, span{value.array, value.index, value.index + 1})
		}
	}
}

func (o *output) finish() arrow.Array {
	switch {
	case o.t.kind == nullKind:
		return array.NewNull(o.rows)
	case o.t.kind.isNested():
		return o.joinSpans()
	}
	buffers := []*memory.Buffer{memory.NewBufferBytes(o.valid)}
	if o.offsets != nil {
		buffers = append(buffers, memory.NewBufferBytes(arrow.GetBytes(o.offsets)))
	}
	data := array.NewData(o.t.arrow, o.rows, append(buffers, memory.NewBufferBytes(o.data)), nil, o.nulls, 0)
	defer data.Release()
	return array.MakeFromData(data)
}

func (o *output) joinSpans() arrow.Array {
	builder := array.NewBuilder(memory.DefaultAllocator, o.t.arrow)
	defer builder.Release()
	builder.AppendNulls(o.nulls)
	nulls := builder.NewArray()
	defer nulls.Release()
	parts := []arrow.Array{array.NewSlice(nulls, 0, 0)}
	for _, s := range o.spans {
		if s.array == nil {
			s = span{nulls, 0, s.to - s.from}
		}
		parts = append(parts, array.NewSlice(s.array, int64(s.from), int64(s.to)))
	}
	joined, err := array.Concatenate(parts, memory.DefaultAllocator)
	if err != nil {
		panic(err) // the binder has checked that the parts have one type
	}
	for _, part := range parts {
		part.Release()
	}
	return joined
}

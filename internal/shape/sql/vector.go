package sql

import (
	"bytes"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// vector has a node's values for a block. Only the rows that the node was asked for are set.
type vector struct {
	data storage
	null []bool
	mask int32 // row&mask is a row's index: all ones, or 0 for a constant
}

// storage is a slice of int64 (for integers, booleans and times), float64, decimal, string (also for bytes) or nested.
type storage interface {
	copyRows(from *vector, rows []int32)
}

type slice[T any] []T

type decimal = decimal128.Num

// nested is a list, map, struct or opaque value, which stays in the array that it came in.
type nested struct {
	array arrow.Array
	index int
}

func (s slice[T]) copyRows(from *vector, rows []int32) {
	source := values[T](from)
	for _, row := range rows {
		s[row] = source[row&from.mask]
	}
}

func newVector(t *dataType, size int) vector {
	v := vector{null: make([]bool, size), mask: -1}
	switch k := t.kind; {
	case k.isFloat():
		v.data = make(slice[float64], size)
	case k == decimalKind:
		v.data = make(slice[decimal], size)
	case k.isBytes():
		v.data = make(slice[string], size)
	case k.isNested():
		v.data = make(slice[nested], size)
	default:
		v.data = make(slice[int64], size)
	}
	return v
}

func values[T any](v *vector) []T { return v.data.(slice[T]) }

func (v *vector) isNull(row int32) bool { return v.null[row&v.mask] }

// mayHaveNulls also sees rows that are not set. It searches bytes, which is many times quicker than a loop.
func (v *vector) mayHaveNulls(rows int) bool {
	return bytes.IndexByte(unsafe.Slice((*byte)(unsafe.Pointer(&v.null[0])), min(rows, len(v.null))), 1) >= 0
}

func (v *vector) copyRows(from *vector, rows []int32) {
	v.data.copyRows(from, rows)
	out, in, mask := v.null, from.null, from.mask
	for _, row := range rows {
		out[row] = in[row&mask]
	}
}

// kernel computes f.out from f.args for the given rows.
type kernel func(f *frame, rows []int32)

// each makes a kernel of a function that reads its arguments with arg.
func each[R any](compute func(*frame) R) kernel {
	return func(f *frame, rows []int32) {
		out := values[R](&f.out)
		for _, f.row = range rows {
			out[f.row] = compute(f)
		}
	}
}

// arg returns the present row's argument i.
func arg[T any](f *frame, i int) T { return values[T](f.args[i])[f.row&f.args[i].mask] }

func unary[A, R any](compute func(*frame, A) R) kernel {
	return func(f *frame, rows []int32) {
		out, a, mask := values[R](&f.out), values[A](f.args[0]), f.args[0].mask
		for _, row := range rows {
			f.row = row
			out[row] = compute(f, a[row&mask])
		}
	}
}

func binary[A, B, R any](compute func(*frame, A, B) R) kernel {
	return func(f *frame, rows []int32) {
		out, a, b := values[R](&f.out), values[A](f.args[0]), values[B](f.args[1])
		maskA, maskB := f.args[0].mask, f.args[1].mask
		for _, row := range rows {
			f.row = row
			out[row] = compute(f, a[row&maskA], b[row&maskB])
		}
	}
}

// unchanged is the kernel that copies its argument.
func unchanged(f *frame, rows []int32) { f.out.data.copyRows(f.args[0], rows) }

func truth(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func asBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

package rows

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/iceberg-go"
)

// Field is a primitive field that is in no list or map, so that each row has one value of it.
type Field struct {
	Type iceberg.Type
	path []int
}

// FindField returns the Field with the given ID. It reports false if the schema has
// none, or if that field is not a primitive outside lists and maps.
func FindField(schema *iceberg.Schema, id int) (Field, bool) { return findField(schema.Fields(), id) }

func findField(fields []iceberg.NestedField, id int) (Field, bool) {
	for i, f := range fields {
		switch t := f.Type.(type) {
		case *iceberg.StructType:
			if found, ok := findField(t.FieldList, id); ok {
				return Field{found.Type, slices.Insert(found.path, 0, i)}, true
			}
		case iceberg.NestedType, iceberg.VariantType:
		default:
			if f.ID == id {
				return Field{t, []int{i}}, true
			}
		}
	}
	return Field{}, false
}

// Path returns the field's index at each level of nesting, from the top of the schema down.
func (f Field) Path() []int { return f.path }

// In returns the field's values, which are null where an enclosing struct is.
func (f Field) In(b *Batch) *Column {
	c := &b.root
	for _, i := range f.path {
		c = &c.children[i]
	}
	return c
}

// AppendKey appends a sort key for the value v. Keys compare bytewise as Iceberg's Java library compares values:
// all NaNs are equal and greatest, and -0 is below 0. No key is a prefix of another, so keys can be concatenated.
func AppendKey(dst []byte, t iceberg.Type, v []byte) []byte {
	le, be := binary.LittleEndian, binary.BigEndian
	switch t.(type) {
	case iceberg.BooleanType, iceberg.UUIDType, iceberg.FixedType:
		return append(dst, v...)
	case iceberg.StringType, iceberg.BinaryType, iceberg.GeometryType, iceberg.GeographyType:
		for {
			before, after, found := bytes.Cut(v, []byte{0})
			if !found {
				return append(append(dst, v...), 0, 0)
			}
			dst, v = append(append(dst, before...), 0, 1), after
		}
	case iceberg.Float32Type:
		return be.AppendUint64(dst, floatKey(float64(math.Float32frombits(le.Uint32(v)))))
	case iceberg.Float64Type:
		return be.AppendUint64(dst, floatKey(math.Float64frombits(le.Uint64(v))))
	case iceberg.DecimalType:
		return be.AppendUint64(be.AppendUint64(dst, le.Uint64(v[8:])^1<<63), le.Uint64(v))
	}
	if len(v) == 4 {
		return be.AppendUint32(dst, le.Uint32(v)^1<<31)
	}
	return be.AppendUint64(dst, le.Uint64(v)^1<<63)
}

func floatKey(f float64) uint64 {
	switch bits := math.Float64bits(f); {
	case math.IsNaN(f):
		return math.MaxUint64
	case bits>>63 == 1:
		return ^bits
	default:
		return bits | 1<<63
	}
}

package writer

import (
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"ingest/internal/iceberg/escape"
)

// layout is an Iceberg schema as Parquet stores it.
type layout struct {
	root         node
	elements     []schemaElement
	columns      []*column
	metadataSize int64 // about what one DataFile takes in memory
}

// node says where an Arrow array's values go.
type node struct {
	name     string     // in full, for errors and table properties
	arrow    arrow.Type // NULL: not stored
	required bool
	def, rep uint8 // the levels of its parent
	children []node
	column   *column // of a leaf
}

// column is a leaf of the Parquet schema.
type column struct {
	index          int
	id             int // the field that its metrics describe
	name           string
	path           []string
	typ            iceberg.Type
	physical       format.Type
	width          int // of a PLAIN value; 0 if it varies, 1 for booleans
	arrowWidth     int // of a value in Arrow; 0 if it varies or is a bit
	order          order
	maxDef, maxRep uint8
	metrics        metricsMode

	plainTrial, indexTrial, dictionaryTrial trial
}

// schemaElement is format.SchemaElement, which leaves out a field ID of 0.
type schemaElement struct {
	Type          thrift.Null[format.Type]                `thrift:"1,optional"`
	TypeLength    thrift.Null[int32]                      `thrift:"2,optional"`
	Repetition    thrift.Null[format.FieldRepetitionType] `thrift:"3,optional"`
	Name          string                                  `thrift:"4,required"`
	NumChildren   thrift.Null[int32]                      `thrift:"5,optional"`
	ConvertedType thrift.Null[deprecated.ConvertedType]   `thrift:"6,optional"`
	Scale         thrift.Null[int32]                      `thrift:"7,optional"`
	Precision     thrift.Null[int32]                      `thrift:"8,optional"`
	FieldID       thrift.Null[int32]                      `thrift:"9,optional"`
	LogicalType   format.LogicalType                      `thrift:"10,optional"`
}

const (
	noID     = -1  // of a variant's parts
	maxDepth = 100 // a level must fit a byte, and a list takes two
)

// parentField describes where in the schema a field is added: its parent's name, path and levels.
type parentField struct {
	name     string
	path     []string
	def, rep uint8
	depth    int
}

func newLayout(schema *iceberg.Schema, properties iceberg.Properties) (*layout, error) {
	l := &layout{elements: []schemaElement{{Name: "table"}}}
	fields := schema.Fields()
	var err error
	if l.root.children, err = l.addFields(0, fields, parentField{}); err != nil {
		return nil, err
	}
	setMetricsModes(l.columns, fields, properties)
	l.metadataSize = dataFileSize(l.columns)
	return l, nil
}

// addFields adds the children of the group at l.elements[group].
func (l *layout) addFields(group int, fields []iceberg.NestedField, at parentField) ([]node, error) {
	nodes := make([]node, len(fields))
	taken := make(map[string]bool, len(fields))
	for i, f := range fields {
		if _, unknown := f.Type.(iceberg.UnknownType); unknown {
			nodes[i].arrow = arrow.NULL
			continue
		}
		name := escape.Parquet(f.Name)
		for taken[name] {
			name += "_"
		}
		taken[name] = true
		var err error
		if nodes[i], err = l.addField(f, name, at); err != nil {
			return nil, err
		}
	}
	if len(taken) == 0 {
		return nil, fmt.Errorf("%s has no field of a known type, so Parquet cannot store it: add one", describe(at.name))
	}
	l.elements[group].NumChildren = thrift.New(int32(len(taken)))
	return nodes, nil
}

func describe(name string) string {
	if name == "" {
		return "the table"
	}
	return fmt.Sprintf("column %q", name)
}

func (l *layout) addField(f iceberg.NestedField, name string, at parentField) (n node, err error) {
	if at.name != "" {
		at.name += "."
	}
	at.name += f.Name
	at.path = append(slices.Clip(at.path), name)
	if at.depth++; at.depth > maxDepth {
		return n, fmt.Errorf("column %q is nested more than %d deep: store its lower levels as a string", at.name, maxDepth)
	}
	n = node{name: at.name, required: f.Required, def: at.def, rep: at.rep}
	el := schemaElement{Name: name, Repetition: thrift.New(format.Required)}
	if f.ID != noID {
		el.FieldID = thrift.New(int32(f.ID))
	}
	if !f.Required {
		el.Repetition = thrift.New(format.Optional)
		at.def++
	}
	self := len(l.elements)

	switch t := f.Type.(type) {
	case *iceberg.StructType:
		n.arrow, l.elements = arrow.STRUCT, append(l.elements, el)
		n.children, err = l.addFields(self, t.FieldList, at)
	case *iceberg.ListType:
		n.arrow = arrow.LIST
		el.annotate(&format.ListType{}, deprecated.List)
		n.children, err = l.addRepeated(el, "list", at, t.ElementField())
	case *iceberg.MapType:
		n.arrow = arrow.MAP
		el.annotate(&format.MapType{}, deprecated.Map)
		entries := node{name: at.name, arrow: arrow.STRUCT, required: true}
		entries.children, err = l.addRepeated(el, "key_value", at, t.KeyField(), t.ValueField())
		n.children = []node{entries}
	case iceberg.VariantType:
		el.LogicalType.Value = &format.VariantType{SpecificationVersion: 1}
		n.arrow, l.elements = arrow.STRUCT, append(l.elements, el)
		n.children, err = l.addFields(self, []iceberg.NestedField{
			{ID: noID, Name: "metadata", Type: iceberg.BinaryType{}, Required: true},
			{ID: noID, Name: "value", Type: iceberg.BinaryType{}, Required: true},
		}, at)
		if err == nil { // the variant's counts are those of its metadata
			c := n.children[0].column
			c.id, c.name, c.typ, c.order = f.ID, at.name, t, unordered
			n.children[1].column.order = unordered
		}
	default:
		c := &column{index: len(l.columns), id: f.ID, name: at.name, path: at.path, typ: t, maxDef: at.def, maxRep: at.rep}
		n.column = c
		n.arrow, err = c.setType(&el)
		l.elements, l.columns = append(l.elements, el), append(l.columns, c)
	}
	return n, err
}

// addRepeated adds the upper two levels of a list or map, and then its fields.
func (l *layout) addRepeated(outer schemaElement, name string, at parentField, fields ...iceberg.NestedField) ([]node, error) {
	for _, f := range fields {
		if _, unknown := f.Type.(iceberg.UnknownType); unknown {
			return nil, fmt.Errorf("the %s of column %q has type unknown, which cannot be stored there: give it a type", f.Name, at.name)
		}
	}
	outer.NumChildren = thrift.New(int32(1))
	l.elements = append(l.elements, outer, schemaElement{Name: name, Repetition: thrift.New(format.Repeated)})
	at.path = append(slices.Clip(at.path), name)
	at.def++
	at.rep++
	return l.addFields(len(l.elements)-1, fields, at)
}

func (el *schemaElement) annotate(logical format.LogicalTypeValue, converted deprecated.ConvertedType) {
	el.LogicalType.Value, el.ConvertedType = logical, thrift.New(converted)
}

// setType applies the Iceberg spec's Parquet mapping, and returns the Arrow type to expect.
func (c *column) setType(el *schemaElement) (in arrow.Type, err error) {
	set := func(a arrow.Type, physical format.Type, width int, o order) {
		in, c.physical, c.width, c.arrowWidth, c.order = a, physical, width, width, o
	}
	micros, nanos := format.TimeUnit{Value: &format.MicroSeconds{}}, format.TimeUnit{Value: &format.NanoSeconds{}}
	switch t := c.typ.(type) {
	case iceberg.BooleanType:
		set(arrow.BOOL, format.Boolean, 1, byBytes)
		c.arrowWidth = 0
	case iceberg.Int32Type:
		set(arrow.INT32, format.Int32, 4, byInteger)
	case iceberg.Int64Type:
		set(arrow.INT64, format.Int64, 8, byInteger)
	case iceberg.Float32Type:
		set(arrow.FLOAT32, format.Float, 4, byFloat)
	case iceberg.Float64Type:
		set(arrow.FLOAT64, format.Double, 8, byFloat)
	case iceberg.DateType:
		set(arrow.DATE32, format.Int32, 4, byInteger)
		el.annotate(&format.DateType{}, deprecated.Date)
	case iceberg.TimeType:
		set(arrow.TIME64, format.Int64, 8, byInteger)
		el.annotate(&format.TimeType{Unit: micros}, deprecated.TimeMicros)
	case iceberg.TimestampType, iceberg.TimestampTzType:
		set(arrow.TIMESTAMP, format.Int64, 8, byInteger)
		_, utc := t.(iceberg.TimestampTzType)
		el.annotate(&format.TimestampType{IsAdjustedToUTC: utc, Unit: micros}, deprecated.TimestampMicros)
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		set(arrow.TIMESTAMP, format.Int64, 8, byInteger)
		_, utc := t.(iceberg.TimestampTzNsType)
		el.LogicalType.Value = &format.TimestampType{IsAdjustedToUTC: utc, Unit: nanos}
	case iceberg.StringType:
		set(arrow.STRING, format.ByteArray, 0, byBytes)
		el.annotate(&format.StringType{}, deprecated.UTF8)
	case iceberg.BinaryType:
		set(arrow.BINARY, format.ByteArray, 0, byBytes)
	case iceberg.UUIDType:
		set(arrow.FIXED_SIZE_BINARY, format.FixedLenByteArray, 16, byBytes)
		el.LogicalType.Value = &format.UUIDType{}
	case iceberg.FixedType:
		if t.Len() <= 0 {
			return in, fmt.Errorf("column %q has type %s, which cannot be stored: make it binary", c.name, t)
		}
		set(arrow.FIXED_SIZE_BINARY, format.FixedLenByteArray, t.Len(), byBytes)
	case iceberg.DecimalType:
		switch p := t.Precision(); {
		case p <= 9:
			set(arrow.DECIMAL128, format.Int32, 4, byInteger)
		case p <= 18:
			set(arrow.DECIMAL128, format.Int64, 8, byInteger)
		default: // the fewest bytes that hold p digits and a sign
			set(arrow.DECIMAL128, format.FixedLenByteArray, int(math.Ceil((float64(p)*math.Log2(10)+1)/8)), bySignedBytes)
		}
		c.arrowWidth = 16
		el.Precision, el.Scale = thrift.New(int32(t.Precision())), thrift.New(int32(t.Scale()))
		el.annotate(&format.DecimalType{Precision: el.Precision.V, Scale: el.Scale.V}, deprecated.Decimal)
	case iceberg.GeometryType:
		set(arrow.BINARY, format.ByteArray, 0, unordered)
		el.LogicalType.Value = &format.GeometryType{CRS: explicitCRS(t.CRS())}
	case iceberg.GeographyType:
		set(arrow.BINARY, format.ByteArray, 0, unordered)
		// In the order of Parquet's enumeration.
		algorithm := slices.Index([]string{"spherical", "vincenty", "thomas", "andoyer", "karney"}, t.Algorithm())
		el.LogicalType.Value = &format.GeographyType{
			CRS: explicitCRS(t.CRS()), Algorithm: format.EdgeInterpolationAlgorithm(max(algorithm, 0)),
		}
	default:
		return in, fmt.Errorf("column %q has type %s, which cannot be written: drop the column or change its type", c.name, c.typ)
	}
	el.Type = thrift.New(c.physical)
	if c.physical == format.FixedLenByteArray {
		el.TypeLength = thrift.New(int32(c.width))
	}
	return in, nil
}

func explicitCRS(crs string) string {
	if crs == format.GeometryDefaultCRS {
		return ""
	}
	return crs
}

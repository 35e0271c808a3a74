package protobuf

import (
	"math"
	"slices"

	"github.com/apache/iceberg-go"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"ingest/internal/record/decode"
)

// message is the plan for reading one type of message. It is a decode.Writer.
type message struct {
	name      protoreflect.FullName
	typ       *decode.Type
	known     known
	fields    []field // as declared, which is also the order of typ.Parts
	locations int     // one for each field, then one for each oneof

	byNumber      []*field // by number, up to maxIndexedNumber
	byLargeNumber map[protowire.Number]*field

	reserved protoreflect.FieldRanges
}

const maxIndexedNumber = 2047 // the last number whose tag has two bytes

type field struct {
	kind     protoreflect.Kind
	wire     protowire.Type // of one value
	presence presence
	packable bool
	index    int
	oneof    int // the index of its oneof's location, or 0
	number   protowire.Number
	name     protoreflect.FullName

	message *message // also of a group, and a map's entry
	enum    map[int32][]byte

	// The default, as it would be on the wire.
	bits  uint64
	bytes []byte
}

// presence says how often a field occurs, and what it means if it does not.
type presence uint8

const (
	nullable presence = iota
	defaulted
	required
	repeated
	mapped
)

func (m *message) Type() *decode.Type { return m.typ }

func (m *message) field(number protowire.Number) *field {
	if uint(number) < uint(len(m.byNumber)) {
		return m.byNumber[number]
	}
	return m.byLargeNumber[number]
}

// planner makes each message's plan only once, so that planning a recursive type terminates.
type planner struct {
	plans      map[protoreflect.FullName]*message
	extensions map[protoreflect.FullName][]protoreflect.FieldDescriptor // by the message that they extend
}

func (p *planner) message(d protoreflect.MessageDescriptor) *message {
	if m := p.plans[d.FullName()]; m != nil {
		return m
	}
	var all []protoreflect.FieldDescriptor
	for i := range d.Fields().Len() {
		all = append(all, d.Fields().Get(i))
	}
	all = append(all, p.extensions[d.FullName()]...)

	m := &message{
		name: d.FullName(), typ: &decode.Type{Kind: decode.Struct}, reserved: d.ReservedRanges(),
		fields: make([]field, len(all)), locations: len(all) + d.Oneofs().Len(), byLargeNumber: map[protowire.Number]*field{},
	}
	if m.known = recognize(d.FullName(), all); m.known != ordinary {
		m.typ = m.known.typ(all)
	}
	p.plans[d.FullName()] = m
	for i, fd := range all {
		f := &m.fields[i]
		*f = p.field(fd)
		f.index = i
		if oneof := fd.ContainingOneof(); oneof != nil && oneof.Fields().Len() > 1 {
			f.oneof = len(all) + oneof.Index()
		}
		if f.number <= maxIndexedNumber {
			m.byNumber = append(m.byNumber, make([]*field, max(int(f.number)+1-len(m.byNumber), 0))...)
			m.byNumber[f.number] = f
		} else {
			m.byLargeNumber[f.number] = f
		}
		if m.known == ordinary {
			m.typ.Parts = append(m.typ.Parts, decode.Part{Name: partName(fd, all[:i]), Type: p.fieldType(fd)})
		}
	}
	return m
}

// partName returns a field's name, or the full one of an extension whose own is taken.
func partName(fd protoreflect.FieldDescriptor, before []protoreflect.FieldDescriptor) string {
	if fd.IsExtension() && slices.ContainsFunc(before, func(other protoreflect.FieldDescriptor) bool { return other.Name() == fd.Name() }) {
		return "[" + string(fd.FullName()) + "]"
	}
	return string(fd.Name())
}

func (p *planner) field(fd protoreflect.FieldDescriptor) field {
	f := field{kind: fd.Kind(), wire: kinds[fd.Kind()].wire, number: fd.Number(), name: fd.FullName()}
	oneof := fd.ContainingOneof()
	switch {
	case fd.IsMap():
		f.presence, f.kind, f.wire = mapped, protoreflect.MessageKind, protowire.BytesType
	case fd.IsList():
		f.presence, f.packable = repeated, f.wire != protowire.BytesType && f.wire != protowire.StartGroupType
	case fd.Cardinality() == protoreflect.Required:
		f.presence = required
	case !fd.HasPresence(), fd.HasDefault() && oneof == nil:
		f.presence = defaulted
	}
	if fd.Message() != nil {
		f.message = p.message(fd.Message())
	} else if !fd.IsList() {
		f.setDefault(fd.Default())
	}
	if enum := fd.Enum(); enum != nil {
		f.enum = map[int32][]byte{}
		for i := enum.Values().Len() - 1; i >= 0; i-- { // of aliases, the first wins
			v := enum.Values().Get(i)
			f.enum[int32(v.Number())] = []byte(v.Name())
		}
	}
	return f
}

func (f *field) setDefault(v protoreflect.Value) {
	switch f.kind {
	case protoreflect.BoolKind:
		f.bits = protowire.EncodeBool(v.Bool())
	case protoreflect.EnumKind:
		f.bits = uint64(v.Enum())
	case protoreflect.Int32Kind, protoreflect.Int64Kind, protoreflect.Sfixed32Kind, protoreflect.Sfixed64Kind:
		f.bits = uint64(v.Int())
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		f.bits = protowire.EncodeZigZag(v.Int())
	case protoreflect.FloatKind:
		f.bits = uint64(math.Float32bits(float32(v.Float())))
	case protoreflect.DoubleKind:
		f.bits = math.Float64bits(v.Float())
	case protoreflect.StringKind:
		f.bytes = []byte(v.String())
	case protoreflect.BytesKind:
		f.bytes = v.Bytes()
	default:
		f.bits = v.Uint()
	}
}

func (p *planner) fieldType(fd protoreflect.FieldDescriptor) *decode.Type {
	switch {
	case fd.IsMap():
		return &decode.Type{Kind: decode.Map, Parts: []decode.Part{{Type: p.valueType(fd.MapKey())}, {Type: p.valueType(fd.MapValue())}}}
	case fd.IsList():
		return &decode.Type{Kind: decode.List, Parts: []decode.Part{{Type: p.valueType(fd)}}}
	}
	return p.valueType(fd)
}

func (p *planner) valueType(fd protoreflect.FieldDescriptor) *decode.Type {
	if fd.Message() == nil {
		t := &decode.Type{Primitive: kinds[fd.Kind()].column}
		for i := 0; fd.Enum() != nil && i < fd.Enum().Values().Len(); i++ {
			t.Symbols = append(t.Symbols, string(fd.Enum().Values().Get(i).Name()))
		}
		return t
	}
	switch m := p.message(fd.Message()); {
	case m.known == decimal:
		return &decode.Type{Primitive: decimalColumn(fd)}
	case m.known == timestamp:
		return m.known.typ(nil) // its own, since each field's values decide its column
	case len(m.fields) == 0:
		return decode.Marker()
	default:
		return m.typ
	}
}

var kinds = [...]struct {
	wire   protowire.Type
	column iceberg.Type
}{
	protoreflect.BoolKind:     {protowire.VarintType, iceberg.BooleanType{}},
	protoreflect.EnumKind:     {protowire.VarintType, iceberg.StringType{}},
	protoreflect.Int32Kind:    {protowire.VarintType, iceberg.Int32Type{}},
	protoreflect.Sint32Kind:   {protowire.VarintType, iceberg.Int32Type{}},
	protoreflect.Sfixed32Kind: {protowire.Fixed32Type, iceberg.Int32Type{}},
	protoreflect.Uint32Kind:   {protowire.VarintType, iceberg.Int64Type{}},
	protoreflect.Fixed32Kind:  {protowire.Fixed32Type, iceberg.Int64Type{}},
	protoreflect.Int64Kind:    {protowire.VarintType, iceberg.Int64Type{}},
	protoreflect.Sint64Kind:   {protowire.VarintType, iceberg.Int64Type{}},
	protoreflect.Sfixed64Kind: {protowire.Fixed64Type, iceberg.Int64Type{}},
	protoreflect.Uint64Kind:   {protowire.VarintType, iceberg.DecimalTypeOf(20, 0)},
	protoreflect.Fixed64Kind:  {protowire.Fixed64Type, iceberg.DecimalTypeOf(20, 0)},
	protoreflect.FloatKind:    {protowire.Fixed32Type, iceberg.Float32Type{}},
	protoreflect.DoubleKind:   {protowire.Fixed64Type, iceberg.Float64Type{}},
	protoreflect.StringKind:   {protowire.BytesType, iceberg.StringType{}},
	protoreflect.BytesKind:    {protowire.BytesType, iceberg.BinaryType{}},
	protoreflect.MessageKind:  {wire: protowire.BytesType},
	protoreflect.GroupKind:    {wire: protowire.StartGroupType},
}

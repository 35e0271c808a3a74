package decode

import "github.com/apache/iceberg-go"

// OneOf is the Kind of a [Type] whose values have exactly one of its parts. No
// column has it.
const OneOf = Map + 1

// Type is a node of a writer's schema. Types may share parts and contain themselves.
type Type struct {
	Kind Kind // Struct, List, Map or OneOf; zero for a primitive
	// Primitive is the type of column that a primitive gets. Unknown stands for
	// none, and variant for free-form JSON.
	Primitive iceberg.Type
	Parts     []Part // fields or branches, a list's element, or a map's key and value
	// Name is the full name that it has as a union's branch, in a format with unions.
	// The Writer of such a type must heed [Slot.Wraps].
	Name string
	// Nanos marks a timestamptz whose schema leaves open whether it has nanoseconds.
	Nanos bool
	// Symbols are those of an enum.
	Symbols []string
	// JSON marks a string that holds JSON text. A json column stores the value that it spells.
	JSON bool

	marker bool
}

// Marker returns the Type of a record without fields. Such a record's presence may be information, and it may gain
// fields later, but an Iceberg struct needs at least one field, so it gets the boolean _present.
func Marker() *Type {
	return &Type{Kind: Struct, marker: true, Parts: []Part{{Name: "_present", Type: &Type{Primitive: iceberg.BooleanType{}}}}}
}

// Part is a Type within another.
type Part struct {
	Name string
	Type *Type
	// Aliases are a field's former names. It fills their column if it has none of its own.
	Aliases []string

	dropped bool // see Filter.mark
}

// Writer is a schema that records were written with. It must be a pointer, and
// safe for concurrent use.
type Writer interface {
	Schema
	// Read reports the payload's values to r. The slot stands for Type.
	Read(r *Row, s *Slot, payload []byte)
}

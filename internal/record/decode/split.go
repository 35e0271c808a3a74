package decode

// Piece is a value inside a payload, still in the payload's encoding.
type Piece struct {
	// Name and Aliases are those of the field that holds it.
	Name    string
	Aliases []string
	Bytes   []byte
	// Form is its schema, in its Splitter's own terms, or nil if it has none. Forms can be compared.
	Form any
	// Type is for a Splitter whose forms do not have it.
	Type *Type
}

// Content says what a Piece holds.
type Content uint8

// The contents.
const (
	HoldsNothing Content = iota
	HoldsScalar
	HoldsFields
	HoldsElements
	// HoldsJSON is text, a map or a free-form value in Avro or Protobuf. It may have fields that no schema names.
	HoldsJSON
)

// Layout describes a record that is made of pieces.
type Layout struct {
	Form   any    // of such a record as a Piece
	Schema Schema // of such a record as a whole payload
}

// Splitter is a [Schema] that takes its payloads apart, and makes new records of the pieces without decoding them.
// A Writer's payload must have been read without a failure.
type Splitter interface {
	// Whole returns a payload as a Piece.
	Whole(payload []byte) Piece
	// Look says what p holds. For fields or elements it also returns the Piece to pass to Members or Elements.
	Look(p Piece) (Piece, Content)
	// Members appends the fields of p. It returns nil if p is not well-formed. The refusal is of a field that is left out,
	// because the schema lacks it.
	Members(out []Piece, p Piece) ([]Piece, *Refusal)
	// Elements calls yield, until it returns false, with each element of p. An element is valid only during the call.
	Elements(p Piece, yield func(Piece) bool)
	// Null returns a null that has no type.
	Null() Piece
	// Layout describes the record that stands in for like, and has these fields. It keeps none of their Bytes.
	Layout(like Piece, fields []Piece) Layout
	// Join appends such a record.
	Join(out []byte, form any, fields []Piece) []byte
}

// RefuseUnnamed returns the refusal of a field that a payload has and its own schema lacks.
func RefuseUnnamed(parent string, number int) *Refusal {
	r := Row{unnamed: []unnamed{{parent, number}}}
	r.refuseUnnamed()
	return r.refusal
}

// Unnamed returns the refusal of a field that the last payload has and its own schema lacks, or nil.
func (t *Renderer) Unnamed() *Refusal {
	if len(t.row.unnamed) == 0 {
		return nil
	}
	return RefuseUnnamed(t.row.unnamed[0].parent, t.row.unnamed[0].number)
}

package json

// mark sets the marks of text, which is one or more whole blocks.
//
//go:noescape
func mark(marks, text []byte)

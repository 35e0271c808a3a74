package json

// mark fills marks with a bit for each byte of text (see padded.marks). The length of text is a positive multiple of
// markBlock.
//
//go:noescape
func mark(marks, text []byte)

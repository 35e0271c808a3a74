package decode

import "strings"

// FreeFormDoc starts the doc of a string column that holds JSON text, or of a
// list or map whose values do. There a string keeps its quotes, so that every
// value can be parsed.
const FreeFormDoc = "Free-form JSON"

// FreeForm reports whether f is a string column that holds JSON text.
func (f *Field) FreeForm() bool { return f.freeForm }

// markFreeForm applies the doc of f, whose children have been made.
func (f *Field) markFreeForm() {
	if !strings.HasPrefix(f.source.Doc, FreeFormDoc) {
		return
	}
	for f.Kind == List || f.Kind == Map {
		f = f.Children[len(f.Children)-1]
	}
	f.freeForm = f.Kind == String
}

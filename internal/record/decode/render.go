package decode

// Renderer turns payloads into text, on one goroutine. The zero value is ready.
type Renderer struct {
	row    Row
	writer Writer
	root   *Slot
}

// Text returns a payload as a string column would hold it: a string as it is, a
// record as JSON, and nil for null. The error is a *Refusal.
func (t *Renderer) Text(w Writer, payload []byte) ([]byte, error) {
	if w != t.writer {
		t.writer, t.root = w, newBinder(Options{}).detached(w.Type(), toText)
	}
	t.row.begin()
	if w.Read(&t.row, t.root, payload); t.row.refusal != nil {
		return nil, t.row.refusal
	}
	if string(t.row.text) == "null" {
		return nil, nil
	}
	return append([]byte{}, unquoted(t.row.text)...), nil
}

package stored

import "encoding/json"

// Mark is the value of KeyReplayed. It points at the receipts that say which dead
// letters have been replayed into the table. Package deadletter describes the protocol.
type Mark struct {
	Version int    `json:"v"`
	Group   string `json:"group"`
	// Count is the number of receipts that Group leads to, so that a lost one can be detected.
	Count int64 `json:"count"`
	// The UUIDs of the dead-letter table and the receipts table. If both were dropped, the tracking starts again.
	Letters  string `json:"letters"`
	Receipts string `json:"receipts"`
	// Doubted lists earlier values of Group whose receipts cannot be trusted, because a
	// rollback may have undone any of them.
	Doubted []string `json:"doubted,omitempty"`
}

func (m Mark) String() string {
	text, _ := json.Marshal(m) // strings and integers always marshal
	return string(text)
}

// DoubtMark returns the mark for a table that was rolled back to an unknown point:
// no receipt counts any longer. A mark that cannot be read stays as it is.
func DoubtMark(text string) string {
	var m Mark
	if json.Unmarshal([]byte(text), &m) != nil || m.Group == "" {
		return text
	}
	m.Group, m.Count, m.Doubted = "", 0, append(m.Doubted, m.Group)
	return m.String()
}

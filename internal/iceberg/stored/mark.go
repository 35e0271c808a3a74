package stored

import "encoding/json"

// Mark is the value of KeyReplayed. Package deadletter says how it works.
type Mark struct {
	Version int    `json:"v"`
	Group   string `json:"group"`
	// Count is of all receipts that Group leads to, so that a lost one shows.
	Count int64 `json:"count"`
	// The UUIDs of the two tables. If both were dropped, all starts anew.
	Letters  string `json:"letters"`
	Receipts string `json:"receipts"`
	// Doubted are earlier values of Group, of whose receipts a rollback may have taken back any.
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

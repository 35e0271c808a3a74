package decode

// What is here lets a [Writer] append its commonest values to columns itself.

// Try runs read, a pass over the record that may give up by returning false.
// If it does, or the record fails, Try takes everything back and reports false.
// It does not run read unless s is the table's row.
func (r *Row) Try(s *Slot, read func() bool) bool {
	if s.kind != Struct || s.column != r.root || r.dropped != nil {
		return false
	}
	row := r.root.n
	if read() && r.refusal == nil && !r.again {
		return true
	}
	r.root.Truncate(row)
	r.begin()
	r.dropped = nil
	return false
}

// Part gives the slot of part i, without beginning a value.
func (s *Slot) Part(i int) *Slot { return s.parts[i] }

// Column gives the slot's column, if it has one, and its Kind if values go
// into it as they are.
func (s *Slot) Column() (*Column, Kind) { return s.column, s.kind }

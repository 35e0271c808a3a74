package record

import "sync"

// Memo holds what has been worked out from one chunk of records, for all the tables that read the chunk. The zero value is
// ready and safe for concurrent use. A nil Memo keeps nothing.
type Memo struct {
	entries sync.Map // of *memoEntry, by key
}

type memoEntry struct {
	mu    sync.Mutex
	done  bool
	value any
}

// Do returns the key's value, and calls f for it if there is none yet. Other callers for that key wait meanwhile. An error is
// not kept, so the next caller tries again. f may call Do for another key.
func (m *Memo) Do(key string, f func() (any, error)) (any, error) {
	if m == nil {
		return f()
	}
	found, ok := m.entries.Load(key)
	if !ok {
		found, _ = m.entries.LoadOrStore(key, &memoEntry{})
	}
	e := found.(*memoEntry)
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.done {
		value, err := f()
		if err != nil {
			return nil, err
		}
		e.value, e.done = value, true
	}
	return e.value, nil
}

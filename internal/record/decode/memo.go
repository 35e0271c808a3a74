package decode

import "sync"

// Memo is a small cache of what follows from a schema. Its zero value is ready, and safe for concurrent use.
type Memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

// Get returns the key's value, which it builds if need be.
func (m *Memo[K, V]) Get(key K, build func() V) V {
	const most = 256
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.values[key]
	if !ok {
		if m.values == nil || len(m.values) >= most {
			m.values = map[K]V{}
		}
		value = build()
		m.values[key] = value
	}
	return value
}

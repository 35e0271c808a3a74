package format

import "sync"

// memo is a small cache of row schemas. Decoders identify a schema by its address, so the same key should return the
// same pointer. It is safe for concurrent use.
type memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

func (m *memo[K, V]) get(key K, build func() V) V {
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

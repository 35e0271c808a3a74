package format

import "sync"

// memo keeps the schemas of rows, as decoders know a schema by its address. It is safe for concurrent use.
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

package registry

import (
	"context"
	"sync"
	"time"

	"ingest/internal/record/decode"
)

// Limits on a cache's size, and how long it remembers that a schema is unknown.
const (
	maxCached     = 4096
	maxCachedSize = 32 << 20 // of the schemas' texts
	unknownFor    = time.Minute
)

// Cache holds compiled schemas. It is safe for concurrent use, and callers that
// want the same schema share one request.
type Cache[T any] struct {
	client  *Client
	compile func(*Schema) (T, error)

	mu      sync.Mutex // guards the rest
	entries map[ID]*entry[T]
	size    int
}

type entry[T any] struct {
	done chan struct{} // closed once the rest is set
	size int

	value     T
	err       error
	expires   time.Time // zero: never
	abandoned bool      // the loading caller's context ended, so the other callers must try again
}

// NewCache returns an empty cache. An error from compile rejects the schema's records.
func NewCache[T any](c *Client, compile func(*Schema) (T, error)) *Cache[T] {
	return &Cache[T]{client: c, compile: compile, entries: map[ID]*entry[T]{}}
}

// Get returns a schema, a *decode.Refusal or an outage. written is the record's timestamp: if it is recent, Get waits
// for a lagging replica of the registry to learn of the schema.
func (c *Cache[T]) Get(ctx context.Context, id ID, written time.Time) (value T, err error) {
	for {
		c.mu.Lock()
		e := c.entries[id]
		if e == nil || !e.expires.IsZero() && time.Now().After(e.expires) {
			e = &entry[T]{done: make(chan struct{})}
			c.entries[id] = e
			c.mu.Unlock()
			c.load(ctx, id, e, written)
			return e.value, e.err
		}
		c.mu.Unlock()
		select {
		case <-e.done:
			if !e.abandoned {
				return e.value, e.err
			}
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}

func (c *Cache[T]) load(ctx context.Context, id ID, e *entry[T], written time.Time) {
	defer close(e.done)
	if now := time.Now(); written.After(now) {
		written = now
	}
	schema, err := c.client.fetch(ctx, id, written.Add(c.client.lag))
	if err == nil {
		e.value, err = c.compile(schema)
		if decode.Outage(err) != nil {
			err = decode.Refuse(decode.InvalidSchema, "schema %s cannot be used: %s", id, decode.Excerpt([]byte(err.Error())))
		}
	}
	e.err, e.abandoned = err, err != nil && ctx.Err() != nil

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case decode.Outage(err) != nil || e.abandoned:
		delete(c.entries, id)
		return
	case schema == nil:
		e.expires = time.Now().Add(unknownFor)
	default:
		e.size = schema.size()
		c.size += e.size
	}
	for other, victim := range c.entries { // in random order
		if len(c.entries) <= maxCached && c.size <= maxCachedSize {
			break
		}
		select {
		case <-victim.done:
			c.size -= victim.size
			delete(c.entries, other)
		default:
		}
	}
}

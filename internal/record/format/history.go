package format

import (
	"context"
	"sync"

	"ingest/internal/record"
)

// History returns some of a topic's oldest records, followed by some of its newest. A tombstone or an ambiguous key
// can be read only with what other records show, and those may have been consumed before a restart.
type History func(ctx context.Context, topic string) ([]*record.Record, error)

// historyLoaded is the set of topics whose History has been read.
type historyLoaded struct {
	mu     sync.Mutex
	topics map[string]bool
}

// loadHistory learns key encodings, row schemas and source tables from a topic's History, once for each topic.
func (c *changes) loadHistory(topic string) error {
	f, ctx := c.format, c.keys.ctx
	f.historyLoaded.mu.Lock()
	defer f.historyLoaded.mu.Unlock()
	if f.History == nil || f.historyLoaded.topics[topic] {
		return nil
	}
	records, err := f.History(ctx, topic)
	if err == nil {
		err = c.learnKeyEncoding(records, true)
	}
	if err == nil && f.debezium != nil {
		err = f.learnFromEvents(ctx, records)
	}
	if err != nil {
		return err
	}
	if f.historyLoaded.topics == nil {
		f.historyLoaded.topics = map[string]bool{}
	}
	f.historyLoaded.topics[topic] = true
	return nil
}

func (f *Format) learnFromEvents(ctx context.Context, records []*record.Record) error {
	events, err := f.readEvents(ctx, records, noneRequired)
	if err == nil {
		f.debezium.setTombstoneSchemas(records, events)
		f.debezium.sources.note(events)
	}
	return err
}

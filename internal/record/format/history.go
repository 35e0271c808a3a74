package format

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// History gives some of a topic's oldest records, and after them some of its newest. Some records
// mean nothing without what others have shown, and those may have been read before a restart.
type History func(ctx context.Context, topic string) ([]*kgo.Record, error)

// recalled has the topics whose History has been read.
type recalled struct {
	mu     sync.Mutex
	topics map[string]bool
}

// recall learns from a topic's History, unless that has been done.
func (c *changes) recall(topic string) error {
	f, ctx := c.format, c.keys.ctx
	f.recalled.mu.Lock()
	defer f.recalled.mu.Unlock()
	if f.History == nil || f.recalled.topics[topic] {
		return nil
	}
	records, err := f.History(ctx, topic)
	if err == nil {
		err = c.learnSpellings(records, true)
	}
	if err == nil && f.debezium != nil {
		err = f.recallEvents(ctx, records)
	}
	if err != nil {
		return err
	}
	if f.recalled.topics == nil {
		f.recalled.topics = map[string]bool{}
	}
	f.recalled.topics[topic] = true
	return nil
}

func (f *Format) recallEvents(ctx context.Context, records []*kgo.Record) error {
	events, err := f.readEvents(ctx, records, noneRequired)
	if err == nil {
		f.debezium.explainTombstones(records, events)
		f.debezium.sources.note(events)
	}
	return err
}

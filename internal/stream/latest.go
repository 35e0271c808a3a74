package stream

import (
	"sync"
	"sync/atomic"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/freshness"
	"ingest/internal/daemon/metrics"
	"ingest/internal/group"
)

// latest is the newest state of a table that any stage has seen.
type latest struct {
	meter *metrics.Table // is told of each change
	// watermark is replaced, never modified.
	watermark atomic.Pointer[freshness.Watermark]

	mu           sync.Mutex         // orders the stores to watermark, and guards the rest
	meta         table.Metadata     // as last loaded or committed
	newsSequence int64              // sequence number in the committer's latest news
	at           checkpoint.Offsets // from the newer of those two
}

// noteLoaded records metadata that was just loaded or committed, and its offsets, unless something newer is known.
func (l *latest) noteLoaded(meta table.Metadata, offsets checkpoint.Offsets) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Two stages look at the table, and the slower may have the older view.
	if l.meta != nil && l.meta.TableUUID() == meta.TableUUID() && meta.LastSequenceNumber() < l.meta.LastSequenceNumber() {
		return
	}
	if l.meta = meta; meta.LastSequenceNumber() < l.newsSequence {
		return
	}
	if w, err := committer.Watermark(meta); err == nil {
		l.watermark.Store(&w)
	}
	l.at = offsets
	l.meter.SetCommitted(meta, offsets)
}

// noteNews records the state of the table that another member has announced. The zero View resets that.
func (l *latest) noteNews(view group.View) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.newsSequence = view.Sequence; view.Sequence > l.meta.LastSequenceNumber() {
		l.watermark.Store(new(freshness.ParseWatermark(view.Watermark, view.EventTimes)))
		l.at = view.Offsets
		l.meter.SetCommitted(l.meta, view.Offsets)
	}
}

// metadata returns the newest metadata that any stage has had.
func (l *latest) metadata() table.Metadata {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.meta
}

func (l *latest) offsets() checkpoint.Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.at
}

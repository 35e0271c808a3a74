package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"

	"ingest/internal/retry"
)

// progressMeter shows the progress of a long command: a bar on a terminal, log lines elsewhere. Logs are written
// through it, so that they do not land in the middle of the bar.
type progressMeter struct {
	out io.Writer
	mu  sync.Mutex
	bar *progressbar.ProgressBar // guarded by mu; nil while none is shown

	// When the bar was first drawn, and what had been read by then. Guarded by mu.
	began time.Time
	first int64
}

func (m *progressMeter) Write(line []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bar != nil {
		_ = m.bar.Clear() // the write below reports a broken terminal
	}
	return m.out.Write(line)
}

// gauge holds the latest progress that a callback has reported, for a progressMeter to poll.
type gauge struct{ read, total atomic.Int64 }

func (g *gauge) set(read, total int64) {
	g.read.Store(read)
	g.total.Store(total)
}

func (g *gauge) get() (read, total int64) { return g.read.Load(), g.total.Load() }

func (m *progressMeter) start(doing string, progress func() (read, total int64), log *slog.Logger) (stop func()) {
	every, show := 5*time.Second, func(read, backlog int64) { log.Info(doing, "read", read, "of", backlog) }
	if terminalWidth(m.out) > 0 {
		every, show = 100*time.Millisecond, m.draw
	}
	return background(func(ctx context.Context) {
		for retry.Sleep(ctx, every) {
			if read, total := progress(); total > 0 {
				show(read, total)
			}
		}
		_, _ = m.Write(nil) // clears the bar
		m.mu.Lock()
		defer m.mu.Unlock()
		m.bar = nil
	})
}

func (m *progressMeter) draw(read, backlog int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bar == nil {
		m.bar = progressbar.NewOptions64(backlog, progressbar.OptionSetWriter(m.out), progressbar.OptionFullWidth(),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
		m.began, m.first = time.Now(), read
	}
	// The library's own figures use a short window, which swings with every fetch.
	text := fmt.Sprintf("read %s of %s", count(read), count(backlog))
	if took := time.Since(m.began); took > time.Second && read > m.first {
		left := time.Duration(float64(took) * float64(backlog-read) / float64(read-m.first))
		text += fmt.Sprintf(", %s left", left.Round(time.Second))
	}
	m.bar.Describe(text)
	m.bar.ChangeMax64(backlog)
	// Never fill the bar: the library stops drawing a full one, and the total can still grow as tables start.
	_ = m.bar.Set64(min(read, backlog-1))
}

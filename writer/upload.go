package writer

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/apache/iceberg-go"

	"ingest/internal/retry"
)

const (
	maxUploads    = 32       // at once per Writer, to hide the store's latency
	streamCost    = 10 << 20 // what an object store's client buffers for a stream
	minStreamSize = 16 << 20 // a smaller file is cheaper to hold than its stream

	putAttempts = 4
	putBackoff  = 50 * time.Millisecond // before the second attempt; it triples
)

// upload is the state of one file's upload. Its parts are sent one after the other.
type upload struct {
	location string
	previous chan struct{} // closed when the latest part is sent; only the encoder uses this field
	stream   io.WriteCloser
	result   iceberg.DataFile
}

// send uploads a file's finished row groups in the background and, if end is set, its footer. The caller
// holds an upload slot. It returns how much of the file's memory the upload has taken over and will release.
func (e *encoder) send(f *file, end bool) (taken int64) {
	f.streamed = f.streamed || f.buffered() >= minStreamSize
	u, parts, streamed := f.upload, f.parts, f.streamed
	taken = min(f.memory, f.partsSize)
	f.parts, f.partsSize = nil, 0
	if end {
		taken = f.memory
	}
	f.memory -= taken
	var extra int64 // the buffers of a stream that file.measure will never count
	if end && streamed && u.previous == nil {
		extra = streamCost
		e.w.charge(extra)
	}

	previous, done := u.previous, make(chan struct{})
	u.previous = done
	e.w.cfg.Memory.drain(1)
	e.sending.Add(taken + extra)
	e.uploads.Go(func() {
		if previous != nil {
			<-previous
		}
		var err error
		if end {
			err = e.finish(f, parts, streamed)
		} else {
			err = u.write(e.ctx, e.w.cfg.Store, parts)
		}
		if err != nil {
			e.fail(fmt.Errorf("write %s: %w", u.location, err))
			u.abort()
		}
		close(done)
		<-e.slots
		e.w.charge(-taken - extra)
		e.w.cfg.Memory.drain(-1)
		e.sending.Add(-taken - extra)
		select {
		case e.sent <- struct{}{}:
		default:
		}
	})
	return taken
}

// awaitUploads blocks until the running uploads hold no more than most bytes.
func (e *encoder) awaitUploads(most int64) {
	for e.sending.Load() > most && e.ctx.Err() == nil {
		select {
		case <-e.sent:
		case <-e.ctx.Done():
		}
	}
}

// finish uploads the rest of a file and its footer, and makes its DataFile.
func (e *encoder) finish(f *file, parts [][]byte, streamed bool) error {
	w, u := e.w, f.upload
	footer, err := f.footer(w.layout, w.settings.codec.id)
	if err != nil {
		return err
	}
	values := w.partitioner.values(f.key)
	if u.result, err = f.dataFile(w.layout, w.cfg.Spec, values, f.size+int64(len(footer))); err != nil {
		return err
	}
	parts = append(parts, footer)
	if !streamed {
		data := bytes.Join(parts, nil)
		clear(parts)
		return put(e.ctx, w.cfg.Store, u.location, data)
	}
	if err := u.write(e.ctx, w.cfg.Store, parts); err != nil {
		return err
	}
	stream := u.stream
	u.stream = nil
	return stream.Close()
}

func (u *upload) write(ctx context.Context, store Store, parts [][]byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if u.stream == nil {
		stream, err := store.Upload(ctx, u.location)
		if err != nil {
			return err
		}
		u.stream = stream
	}
	out := bufio.NewWriterSize(u.stream, 64<<10) // pages can be tiny
	for i, part := range parts {
		if _, err := out.Write(part); err != nil {
			return err
		}
		parts[i] = nil
	}
	return out.Flush()
}

// abort gives up the stream, if there is one. Its context must have been
// cancelled: otherwise Close would publish half a file.
func (u *upload) abort() {
	if u.stream != nil {
		_ = u.stream.Close()
		u.stream = nil
	}
}

func put(ctx context.Context, store Store, location string, data []byte) error {
	pause := putBackoff
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := store.Put(ctx, location, data)
		if err == nil || attempt == putAttempts {
			return err
		}
		retry.Sleep(ctx, pause)
		pause *= 3
	}
	return ctx.Err()
}

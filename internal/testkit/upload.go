package testkit

import (
	"context"
	"io"
)

// Upload starts a streamed file with open, and passes its steps through the faults: upload, the first write, and close.
// If a fault skips the close, the file is aborted.
func (f *Faults) Upload(
	ctx context.Context, table, location string, open func(context.Context, string) (io.WriteCloser, error),
) (io.WriteCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	u := &upload{ctx: ctx, cancel: cancel, faults: f, table: table, location: location}
	if err := f.Do(ctx, u.op("upload"), func() (err error) { u.file, err = open(ctx, location); return err }); err != nil {
		u.abort()
		return nil, err
	}
	return u, nil
}

type upload struct {
	ctx             context.Context
	cancel          context.CancelFunc
	faults          *Faults
	table, location string

	file          io.WriteCloser
	wrote, closed bool
}

func (u *upload) op(verb string) Op { return Op{u.table, verb, u.location} }

func (u *upload) Write(p []byte) (int, error) {
	if u.wrote { // the number of writes depends on buffering, so the first stands for all
		return u.file.Write(p)
	}
	u.wrote = true
	return Call(u.ctx, u.faults, u.op("write"), func() (int, error) { return u.file.Write(p) })
}

func (u *upload) Close() error {
	defer u.abort()
	return u.faults.Do(u.ctx, u.op("close"), func() error {
		u.closed = true
		return u.file.Close()
	})
}

func (u *upload) abort() {
	u.cancel()
	if u.file != nil && !u.closed {
		u.closed = true
		_ = u.file.Close() // it reports the cancellation
	}
}

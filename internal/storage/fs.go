package storage

import (
	"context"
	"io"

	icebergio "github.com/apache/iceberg-go/io"
)

// FS adapts a Store to iceberg-go's file system interfaces. Those take no context, so the value carries one.
type FS struct {
	ctx   context.Context
	store *Store
}

var (
	_ icebergio.ReadFileIO  = FS{}
	_ icebergio.WriteFileIO = FS{}
)

// FS returns a view whose operations end with ctx.
func (s *Store) FS(ctx context.Context) FS { return FS{ctx, s} }

func (f FS) ReadFile(name string) ([]byte, error) { return f.store.Get(f.ctx, name) }

func (f FS) WriteFile(name string, data []byte) error { return f.store.Put(f.ctx, name, data) }

func (f FS) Open(name string) (file icebergio.File, err error) {
	err = f.store.do(f.ctx, "open", name, func(v volume, key string) (err error) {
		file, err = v.open(f.ctx, key)
		return err
	})
	return file, err
}

func (f FS) Remove(name string) error {
	return f.store.do(f.ctx, "remove", name, func(v volume, key string) error { return v.remove(f.ctx, key) })
}

func (f FS) Create(name string) (icebergio.FileWriter, error) {
	w, err := f.store.Upload(f.ctx, name)
	if err != nil {
		return nil, err
	}
	return fileWriter{w}, nil
}

type fileWriter struct{ io.WriteCloser }

func (w fileWriter) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.WriteCloser, r) }

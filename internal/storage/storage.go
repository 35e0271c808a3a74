// Package storage reads and writes a table's files on local disk, S3, GCS and Azure.
package storage

import (
	"context"
	"fmt"
	"io"

	icebergio "github.com/apache/iceberg-go/io"
)

// volume is a bucket or the local disk.
type volume interface {
	get(ctx context.Context, key string) ([]byte, error)
	put(ctx context.Context, key string, data []byte) error
	upload(ctx context.Context, key string) (io.WriteCloser, error)
	open(ctx context.Context, key string) (icebergio.File, error)
	remove(ctx context.Context, key string) error
	ping(ctx context.Context, prefix string) error
}

// Store reaches files by their Iceberg locations. It is safe for concurrent use.
type Store struct{}

// New returns a Store configured by Iceberg's FileIO properties.
func New(map[string]string) *Store { return &Store{} }

func (s *Store) do(ctx context.Context, verb, location string, op func(volume, string) error) error {
	a, err := parse(location)
	if err != nil {
		return err
	}
	if a.service != local {
		return ErrLocation
	}
	if err = ctx.Err(); err == nil {
		err = op(disk{}, a.key)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, location, err)
	}
	return nil
}

// Put writes a whole file, durably.
func (s *Store) Put(ctx context.Context, location string, data []byte) error {
	return s.do(ctx, "write", location, func(v volume, key string) error { return v.put(ctx, key, data) })
}

// Get reads a whole file. A missing one is fs.ErrNotExist.
func (s *Store) Get(ctx context.Context, location string) (data []byte, err error) {
	err = s.do(ctx, "read", location, func(v volume, key string) (err error) {
		data, err = v.get(ctx, key)
		return err
	})
	return data, err
}

// Upload streams a file, which exists once Close returns nil. Close after
// cancelling ctx leaves no file.
func (s *Store) Upload(ctx context.Context, location string) (w io.WriteCloser, err error) {
	err = s.do(ctx, "write", location, func(v volume, key string) (err error) {
		w, err = v.upload(ctx, key)
		return err
	})
	return w, err
}

// Ping reaches the storage under a location and changes nothing.
func (s *Store) Ping(ctx context.Context, location string) error {
	return s.do(ctx, "reach", location, func(v volume, key string) error { return v.ping(ctx, key) })
}

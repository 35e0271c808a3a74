package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"gocloud.dev/blob"
)

const (
	// partSize is the smallest multipart part that S3 allows. With at most 10,000 parts, it limits a file to 48 GiB.
	partSize    = 5 << 20
	contentType = "application/octet-stream"
)

var openers = map[service]func(context.Context, *network, string, access) (*bucket, error){
	amazon: openS3, google: openGCS, azure: openAzure,
}

// bucket is a volume in an object store.
type bucket struct {
	client   *blob.Bucket
	settings properties
	// putBuffer and uploadBuffer are gocloud's BufferSize for each kind of write.
	putBuffer, uploadBuffer int
	beforeWrite             func(as func(any) bool) error
	// explain marks the error for a missing file with fs.ErrNotExist. gocloud's NotFound is too
	// broad for that: it includes a denied request on GCS and a failed DNS look-up on Azure.
	explain func(error) error
	// checkKey, if set, refuses a key that gocloud would store under another name.
	checkKey func(string) error
	// removeExact, if set, deletes a key literally, where gocloud would escape it.
	removeExact func(context.Context, string) error
	// emptyIsDirectory is for a store that lists directories as empty objects.
	emptyIsDirectory bool
}

func missing(err error) error { return fmt.Errorf("%w: %w", fs.ErrNotExist, err) }

func (b *bucket) fail(err error) error {
	if err == nil {
		return nil
	}
	return b.explain(err)
}

func (b *bucket) writerOptions(key string, buffer int) (*blob.WriterOptions, error) {
	if b.checkKey != nil {
		if err := b.checkKey(key); err != nil {
			return nil, err
		}
	}
	return &blob.WriterOptions{ContentType: contentType, BufferSize: buffer, MaxConcurrency: 1, BeforeWrite: b.beforeWrite}, nil
}

func (b *bucket) get(ctx context.Context, key string) ([]byte, error) {
	data, err := b.client.ReadAll(ctx, key)
	return data, b.fail(err)
}

func (b *bucket) put(ctx context.Context, key string, data []byte) error {
	options, err := b.writerOptions(key, b.putBuffer)
	if err != nil {
		return err
	}
	return b.fail(b.client.WriteAll(ctx, key, data, options))
}

func (b *bucket) upload(ctx context.Context, key string) (io.WriteCloser, error) {
	options, err := b.writerOptions(key, b.uploadBuffer)
	if err != nil {
		return nil, err
	}
	w, err := b.client.NewWriter(ctx, key, options)
	if err != nil {
		return nil, b.fail(err)
	}
	return objectWriter{b, w}, nil
}

type objectWriter struct {
	bucket *bucket
	to     *blob.Writer
}

func (w objectWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	return n, w.bucket.fail(err)
}

func (w objectWriter) Close() error { return w.bucket.fail(w.to.Close()) }

func (b *bucket) remove(ctx context.Context, key string) error {
	if b.removeExact != nil {
		return b.fail(b.removeExact(ctx, key))
	}
	return b.fail(b.client.Delete(ctx, key))
}

func (b *bucket) ping(ctx context.Context, prefix string) error {
	if prefix != "" {
		prefix += "/"
	}
	_, _, err := b.client.ListPage(ctx, blob.FirstPageToken, 1, &blob.ListOptions{Prefix: prefix})
	return b.fail(err)
}

func (b *bucket) open(ctx context.Context, key string) (icebergio.File, error) {
	// Opening a stream tells the size and, for a manifest, is the only request.
	r, err := b.client.NewReader(ctx, key, nil)
	if err != nil {
		return nil, b.fail(err)
	}
	return &object{Reader: r, ctx: ctx, bucket: b, key: key, size: r.Size(), modified: r.ModTime()}, nil
}

// object is an open file in a bucket, and its own fs.FileInfo.
type object struct {
	*blob.Reader
	ctx      context.Context
	bucket   *bucket
	key      string
	size     int64
	modified time.Time
}

func (o *object) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= o.size {
		return 0, io.EOF
	}
	want := min(int64(len(p)), o.size-offset)
	r, err := o.bucket.client.NewRangeReader(o.ctx, o.key, offset, want, nil)
	if err != nil {
		return 0, o.bucket.fail(err)
	}
	defer r.Close()
	n, err := io.ReadFull(r, p[:want])
	switch {
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF // the file is longer than this
	case err == nil && n < len(p):
		err = io.EOF
	}
	return n, err
}

func (o *object) Stat() (fs.FileInfo, error) { return o, nil }
func (o *object) Name() string               { return path.Base(o.key) }
func (o *object) Size() int64                { return o.size }
func (o *object) Mode() fs.FileMode          { return 0o444 }
func (o *object) ModTime() time.Time         { return o.modified }
func (o *object) IsDir() bool                { return false }
func (o *object) Sys() any                   { return nil }

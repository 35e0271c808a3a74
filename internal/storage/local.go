package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"

	icebergio "github.com/apache/iceberg-go/io"
)

// disk is the local file system. It is not gocloud's fileblob, which escapes
// names and syncs nothing.
type disk struct{}

func (disk) get(_ context.Context, path string) ([]byte, error) { return os.ReadFile(path) }

func (disk) remove(_ context.Context, path string) error { return os.Remove(path) }

func (disk) open(_ context.Context, path string) (icebergio.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d disk) put(ctx context.Context, path string, data []byte) error {
	w, err := d.upload(ctx, path)
	if err != nil {
		return err
	}
	_, _ = w.Write(data) // Close reports a failed write.
	return w.Close()
}

func (disk) upload(ctx context.Context, path string) (io.WriteCloser, error) {
	dir := filepath.Dir(path)
	if err := MakeDir(dir); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(filepath.Join(dir, "."+rand.Text()+".tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, err
	}
	return &diskWriter{ctx: ctx, file: f, path: path}, nil
}

var unfinishedName = regexp.MustCompile(`^\.[A-Z2-7]{26,}\.tmp$`)

// Unfinished reports whether a file's base name is that of a local upload which
// is under way, or whose process was killed.
func Unfinished(name string) bool { return unfinishedName.MatchString(name) }

// ping accepts a directory, or a path where one can still be made.
func (disk) ping(_ context.Context, path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", path)
	}
	return err
}

// diskWriter writes a hidden temporary file and renames it on Close, so that the path never shows a partial file.
type diskWriter struct {
	ctx  context.Context
	file *os.File
	path string
	err  error // the first failed write
}

func (w *diskWriter) Write(p []byte) (n int, err error) {
	if w.err == nil {
		w.err = w.ctx.Err()
	}
	if w.err == nil {
		n, w.err = w.file.Write(p)
	}
	return n, w.err
}

func (w *diskWriter) Close() error {
	err := w.err
	if err == nil {
		err = w.ctx.Err()
	}
	if err == nil {
		err = fsync(w.file)
	}
	if closeErr := w.file.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(w.file.Name(), w.path)
	}
	if err != nil {
		_ = os.Remove(w.file.Name())
		return err
	}
	return syncDir(filepath.Dir(w.path))
}

// fsync is a variable so that a test can watch and fail it.
var fsync = (*os.File).Sync

// dirLocks keep other writers from using a new directory until its entry has been synced. A directory's lock is chosen by its
// hash, so that a thousand new tables do not wait for each other's syncs.
var (
	dirLocks [256]sync.Mutex
	dirSeed  = maphash.MakeSeed()
)

// MakeDir creates a directory and its parents, durably.
func MakeDir(dir string) error {
	lock, parent := &dirLocks[maphash.String(dirSeed, filepath.Clean(dir))%uint64(len(dirLocks))], filepath.Dir(dir)
	lock.Lock()
	_, err := os.Stat(dir)
	lock.Unlock()
	if !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MakeDir(parent); err != nil {
		return err
	}
	lock.Lock()
	defer lock.Unlock()
	if err := os.Mkdir(dir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some network and container mounts cannot sync a directory.
	if err := fsync(f); err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// Package testkit holds what the tests of all packages share: small helpers and the fault injector.
//
// It imports nothing of ours, so any test can use it. The rest of the kit is split by what it imports, because a test
// inside a package cannot use a helper that imports that package:
//
//   - kafkatest is an in-process broker.
//   - tabletest is a catalog in a temporary directory, with tables whose operations can be made to fail.
//   - committest appends rows to such a table, with offsets.
package testkit

import (
	"log/slog"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is how long a test waits for something that should happen. Only a failing test waits this long.
const Patience = 2 * time.Minute

// Must returns value, and panics on an error. It is for set-up: use require for the call under test.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Eventually polls until done returns true. Unlike require.Eventually, it calls done at once and on the test's goroutine.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Logger returns a logger that writes to the test's output.
func Logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// Dir returns a directory that is removed when the test ends. Unlike t.TempDir, it is in memory if there is room, and its
// path lacks the test's name: that can hold a #, where iceberg-go's writer ends a location.
func Dir(t testing.TB) string {
	dir := Must(os.MkdirTemp(scratch(), "ingest-test"))
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// scratch returns Linux's shared memory, unless it is small or TMPDIR is set. On a disk, each commit waits for
// several calls of fsync.
func scratch() string {
	const shared, needed = "/dev/shm", 4 << 30
	var stat syscall.Statfs_t
	if os.Getenv("TMPDIR") == "" && syscall.Statfs(shared, &stat) == nil && stat.Bavail*uint64(stat.Bsize) >= needed {
		return shared
	}
	return os.TempDir()
}

// Package tempfile makes temporary files that are not left behind even if the process is killed.
package tempfile

import (
	"errors"
	"os"
)

// Unlinked returns an open file without a name, whose space is freed when it is
// closed. It creates dir if need be. An empty dir means os.TempDir.
func Unlinked(dir string) (*os.File, error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o750); err != nil {
			return nil, err
		}
	}
	f, err := os.CreateTemp(dir, ".spill-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

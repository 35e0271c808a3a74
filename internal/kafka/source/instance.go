package source

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// ClaimInstance returns a static member ID that no running process has, and
// that a restart on this machine gets again. With it, a daemon that was killed
// resumes at once instead of waiting for its old session to time out.
func ClaimInstance(stateDir string) (id string, release func(), err error) {
	if err := os.MkdirAll(stateDir, 0o750); err != nil {
		return "", nil, err
	}
	// The host name keeps copies of one state directory apart.
	host, _ := os.Hostname()
	for slot := 0; ; slot++ {
		path := filepath.Join(stateDir, fmt.Sprintf("member-%d", slot))
		lock := flock.New(path)
		if locked, err := lock.TryLock(); err != nil {
			return "", nil, err
		} else if !locked {
			continue
		}
		release = func() { _ = lock.Unlock() } // exit unlocks it too
		token, err := os.ReadFile(path)
		if err == nil && len(token) == 0 {
			token = []byte(rand.Text())
			err = os.WriteFile(path, token, 0o600)
		}
		if err != nil {
			release()
			return "", nil, err
		}
		return legalID("ingest-" + host + "-" + string(token)), release, nil
	}
}

// legalID keeps what Kafka's tools allow in an instance ID.
func legalID(id string) string {
	id = strings.Map(func(r rune) rune {
		if r == '-' || r == '.' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return -1
	}, id)
	return id[:min(len(id), 249)]
}

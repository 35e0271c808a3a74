package catalog

import (
	"context"
	"sync"
	"time"
)

const (
	maxCalls = 64
	// A call that has taken this long no longer counts, so that tables whose calls hang do not hold up the others.
	slowCall = time.Second
)

// throttle is a semaphore for a catalog's loads and commits. Each of those holds a connection and a whole metadata file, and a
// thousand tables may start at once.
type throttle chan struct{}

// admit waits until a call may begin, or ctx ends. The caller must call done after its call.
func (t throttle) admit(ctx context.Context) (done func()) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return func() {} // the call fails by itself
	}
	release := sync.OnceFunc(func() { <-t })
	slow := time.AfterFunc(slowCall, release)
	return func() {
		slow.Stop()
		release()
	}
}

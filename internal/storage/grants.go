package storage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Grant holds the properties, such as credentials, that a catalog vends for the locations
// under a prefix. A Grant without a prefix applies everywhere, and those with one override it.
type Grant struct {
	Prefix string            `json:"prefix"`
	Config map[string]string `json:"config"`
}

// grants keeps a table's vended credentials fresh. It owns no goroutine and keeps no
// context: the first request that finds them about to expire renews them for all.
type grants struct {
	renew    func(context.Context) ([]Grant, error)
	renewing chan struct{} // holds a token during a renewal
	current  atomic.Pointer[lease]
}

type lease struct {
	grants      []Grant
	due, expiry time.Time   // zero if the catalog named no expiry
	rejected    atomic.Bool // by the store
}

const (
	renewAhead          = 5 * time.Minute // or half the lifetime, if that is less
	earlyRenewalTimeout = 5 * time.Second // how long an early renewal may hold up a request
)

func newGrants(renew func(context.Context) ([]Grant, error)) *grants {
	g := &grants{renew: renew, renewing: make(chan struct{}, 1)}
	g.set(nil)
	return g
}

func (g *grants) set(grants []Grant) {
	l := &lease{grants: grants}
	for _, grant := range grants {
		for key, value := range grant.Config {
			ms, err := strconv.ParseInt(value, 10, 64)
			if err != nil || ms <= 0 || !strings.Contains(key, "token-expires-at") && key != "expiration-time" {
				continue
			}
			if at := time.UnixMilli(ms); l.expiry.IsZero() || at.Before(l.expiry) {
				l.expiry, l.due = at, at.Add(-min(renewAhead, time.Until(at)/2))
			}
		}
	}
	g.current.Store(l)
}

func (g *grants) list() []Grant {
	if g == nil {
		return nil
	}
	return g.current.Load().grants
}

func (l *lease) usable() bool {
	return !l.rejected.Load() && (l.expiry.IsZero() || time.Now().Before(l.expiry))
}

// refresh renews the grants if they are due. While they still work, a failure
// is no error and only one request waits for the catalog.
func (g *grants) refresh(ctx context.Context) error {
	l := g.current.Load()
	if l.usable() {
		if l.due.IsZero() || time.Now().Before(l.due) {
			return nil
		}
		select {
		case g.renewing <- struct{}{}:
		default:
			return nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, earlyRenewalTimeout)
		defer cancel()
	} else {
		select {
		case g.renewing <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-g.renewing }()
	if g.current.Load() != l {
		return nil
	}
	next, err := g.renew(ctx)
	switch {
	case err == nil:
		g.set(next)
	case l.usable():
		g.current.CompareAndSwap(l, &lease{grants: l.grants, expiry: l.expiry, due: time.Now().Add(time.Until(l.expiry) / 2)})
	default:
		return fmt.Errorf("renew vended credentials: %w", err)
	}
	return nil
}

// match returns the longest grant prefix that covers a. Schemes of one service, such as s3 and s3a, are equivalent.
func (g *grants) match(a address) string {
	best := ""
	for _, grant := range g.list() {
		scheme, path, _ := strings.Cut(grant.Prefix, "://")
		if services[scheme] == a.service && strings.HasPrefix(a.bucket+"/"+a.key, path) && len(grant.Prefix) > len(best) {
			best = grant.Prefix
		}
	}
	return best
}

// access gives a bucket's client its properties.
type access struct {
	base   properties
	grants *grants
	prefix string
}

// fresh returns the properties for one request.
func (a access) fresh(ctx context.Context) (properties, error) {
	if a.grants != nil {
		if err := a.grants.refresh(ctx); err != nil {
			return nil, err
		}
	}
	return a.snapshot(), nil
}

func (a access) snapshot() properties {
	grants := a.grants.list()
	if len(grants) == 0 {
		return a.base
	}
	props := properties{}
	maps.Copy(props, a.base)
	for _, prefix := range []string{"", a.prefix} {
		for _, grant := range grants {
			if grant.Prefix != prefix {
				continue
			}
			if grant.Config["s3.access-key-id"] != "" {
				delete(props, "s3.session-token") // it belongs to another key
			}
			maps.Copy(props, grant.Config)
		}
	}
	return props
}

// reject records that the store refused the vended credentials, so that the next request renews them. That
// handles an unstated expiry and a skewed clock. It reports whether there are vended credentials to renew.
func (a access) reject() bool {
	for _, grant := range a.grants.list() {
		for key := range grant.Config {
			if secretKey.MatchString(key) {
				a.grants.current.Load().rejected.Store(true)
				return true
			}
		}
	}
	return false
}

// vends reports whether key comes from the catalog.
func (a access) vends(key string) bool {
	return slices.ContainsFunc(a.grants.list(), func(g Grant) bool {
		return (g.Prefix == "" || g.Prefix == a.prefix) && g.Config[key] != ""
	})
}

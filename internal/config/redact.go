package config

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// The types that can hold secrets print a summary instead of their fields,
// through fmt (String, GoString) and through JSON and log/slog (MarshalText).

func (s SASL) String() string {
	if s.Mechanism == "" {
		return "none"
	}
	return s.Mechanism
}

func (s SASL) GoString() string             { return s.String() }
func (s SASL) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (c Catalog) String() string {
	return fmt.Sprintf("{type=%s name=%s uri=%s warehouse=%s properties=%v}",
		c.Type, c.Name, redactURL(c.URI), redactURL(c.Warehouse), slices.Sorted(maps.Keys(c.Properties)))
}

func (c Catalog) GoString() string             { return c.String() }
func (c Catalog) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

func (r Registry) String() string               { return strings.Join(r.URLs, ", ") }
func (r Registry) GoString() string             { return r.String() }
func (r Registry) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// String returns only the name, because table properties can hold storage keys.
func (t Table) String() string               { return t.Name }
func (t Table) GoString() string             { return t.String() }
func (t Table) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// redactURL drops a URL's user and query. An "@" after the host means that a
// password was not escaped, and then no part can be trusted.
func redactURL(s string) string {
	scheme, _, ok := strings.Cut(s, "://")
	if !ok {
		return s
	}
	u, err := url.Parse(s)
	if err != nil || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return scheme + "://…"
	}
	return scheme + "://" + u.Host + u.Path
}

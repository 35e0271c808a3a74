package storage

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// properties are Iceberg's FileIO properties. Java, PyIceberg and iceberg-go
// spell some of them differently, and each spelling is accepted.
type properties map[string]string

// first returns the first of the keys' values that is set.
func (p properties) first(keys ...string) string {
	for _, key := range keys {
		if value := p[key]; value != "" {
			return value
		}
	}
	return ""
}

// flag reads a boolean, which is fallback if it is not set.
func (p properties) flag(key string, fallback bool) bool {
	if value, err := strconv.ParseBool(p[key]); err == nil {
		return value
	}
	return fallback
}

// settings returns the properties that a client is built from. It blanks the tokens
// and keys, which change with each grant and which clients look up per request.
func (p properties) settings() properties {
	settings := properties{}
	for key, value := range p {
		switch family, _, _ := strings.Cut(key, "."); family {
		case "s3", "gcs", "adls", "client":
			if strings.Contains(key, "token") || strings.Contains(key, "access-key") {
				value = ""
			}
			settings[key] = value
		}
	}
	return settings
}

func (p properties) check() error {
	for _, key := range []string{"s3.endpoint", "gcs.service.host", "gcs.endpoint", "glue.endpoint", "oauth2-server-uri"} {
		if value := p[key]; value != "" {
			if _, err := ParseEndpoint(value); err != nil {
				return fmt.Errorf("property %s: %w", key, err)
			}
		}
	}
	for _, family := range []string{"s3", "client", "glue", "rest"} {
		if (p[family+".access-key-id"] == "") != (p[family+".secret-access-key"] == "") {
			return fmt.Errorf("set both %s.access-key-id and %[1]s.secret-access-key, or neither", family)
		}
	}
	flags := []string{"s3.path-style-access", "s3.force-virtual-addressing", "s3.delete-enabled", "gcs.no-auth", "rest.sigv4-enabled"}
	for _, key := range flags {
		if _, err := strconv.ParseBool(p[key]); err != nil && p[key] != "" {
			return fmt.Errorf("property %s is %q; use true or false", key, p[key])
		}
	}
	return p.checkEncryption()
}

func (p properties) checkEncryption() error {
	switch kind := strings.ToLower(p["s3.sse.type"]); kind {
	case "", "none", "s3", "kms", "dsse-kms":
		return nil
	default:
		return fmt.Errorf("property s3.sse.type is %q; use none, s3, kms or dsse-kms", kind)
	}
}

// ParseEndpoint checks a service's address. Its error does not quote the
// address, which may hold a password.
func ParseEndpoint(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errEndpoint
	}
	return u, nil
}

var errEndpoint = errors.New("not an HTTP address; write it as https://HOST[:PORT][/PATH] or http://…")

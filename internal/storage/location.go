package storage

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// ErrLocation marks a location that no store can serve.
var ErrLocation = errors.New("unusable location")

type service int

const (
	local service = iota
	amazon
	google
	azure
)

var services = map[string]service{
	"s3": amazon, "s3a": amazon, "s3n": amazon,
	"gs": google, "gcs": google,
	"abfs": azure, "abfss": azure, "wasb": azure, "wasbs": azure,
}

// address is a parsed location. Iceberg locations only look like URLs: nothing in them
// is escaped, and '%', '#' and '?' are ordinary characters.
type address struct {
	service service
	bucket  string // for Azure, container@host
	key     string // for local files, the path
}

func parse(location string) (address, error) {
	if path, ok := strings.CutPrefix(location, "file:"); ok {
		if rest, ok := strings.CutPrefix(path, "//localhost/"); ok {
			return address{key: "/" + rest}, nil
		}
		return address{key: strings.TrimPrefix(path, "//")}, nil
	}
	scheme, rest, ok := strings.Cut(location, "://")
	if !ok || strings.Contains(scheme, "/") {
		return address{key: location}, nil
	}
	service, ok := services[strings.ToLower(scheme)]
	if !ok {
		return address{}, fmt.Errorf("%w: unknown scheme %q; use a path, file://, s3://, gs://, abfs:// or wasb://", ErrLocation, scheme)
	}
	bucket, key, _ := strings.Cut(rest, "/")
	if bucket == "" {
		return address{}, fmt.Errorf("%w: no bucket; write %s://BUCKET/PATH", ErrLocation, scheme)
	}
	if strings.Contains(bucket, ":") || service != azure && strings.Contains(bucket, "@") {
		return address{}, fmt.Errorf("%w: %s:// takes a bucket name; give credentials and endpoints as catalog properties",
			ErrLocation, scheme)
	}
	return address{service: service, bucket: bucket, key: key}, nil
}

// Identity returns a key for comparing locations, which is the same for s3://b/k and
// s3a://b/k, for example. It is not itself a location.
func Identity(location string) string {
	a, err := parse(location)
	switch {
	case err != nil:
		return location
	case a.service == local:
		return a.key
	case a.service == azure:
		a.bucket, _, _ = strings.Cut(a.bucket, ".") // an account has several hosts
	}
	return strconv.Itoa(int(a.service)) + ":" + a.bucket + "/" + a.key
}

// Root checks a warehouse and returns it as tables should record it. For a
// local one, it also returns the absolute directory.
func Root(warehouse string) (location, dir string, err error) {
	a, err := parse(warehouse)
	if err != nil {
		return "", "", err
	}
	if a.service != local {
		return strings.TrimRight(warehouse, "/"), "", nil
	}
	if dir, err = filepath.Abs(a.key); err != nil {
		return "", "", err
	}
	// PyIceberg cuts a file:// location at these, but not a bare path.
	if strings.ContainsAny(dir, "#?") {
		return dir, dir, nil
	}
	return "file://" + filepath.ToSlash(dir), dir, nil
}

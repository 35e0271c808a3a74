package registry

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

var long time.Time // ago

func fake(t *testing.T) *srfake.Registry {
	r := srfake.New()
	t.Cleanup(r.Close)
	r.SeedSchema("first", 1, 1, sr.Schema{Schema: `"int"`})
	return r
}

func cacheOf(t *testing.T, cfg config.Registry) *Cache[*Schema] {
	client, err := New(cfg)
	require.NoError(t, err)
	return NewCache(client, func(s *Schema) (*Schema, error) { return s, nil })
}

func at(urls ...string) config.Registry { return config.Registry{URLs: urls} }

func requireRefusal(t *testing.T, err error, reason decode.Reason) {
	t.Helper()
	refusal, ok := errors.AsType[*decode.Refusal](err)
	require.True(t, ok, "%v", err)
	require.Equal(t, reason, refusal.Reason)
}

func requireOutage(t *testing.T, err error, mention string) {
	t.Helper()
	require.ErrorContains(t, err, mention)
	require.NotErrorAs(t, err, new(*decode.Refusal))
}

func countRequests(r *srfake.Registry) *atomic.Int32 {
	var n atomic.Int32
	r.Intercept(func(http.ResponseWriter, *http.Request) bool { n.Add(1); return false })
	return &n
}

func TestFrames(t *testing.T) {
	guid := "\x01" + strings.Repeat("\xab", 16)
	header := func(name, value string) []record.Header {
		return []record.Header{{Key: name, Value: []byte(value)}}
	}
	for want, r := range map[string]*record.Record{
		"258 [0] body":   {Value: []byte("\x00\x00\x00\x01\x02\x00body")},
		"1 [1 0] body":   {Value: []byte("\x00\x00\x00\x00\x01\x04\x02\x00body")},
		"1 [70] ":        {Value: []byte("\x00\x00\x00\x00\x01\x02\x8c\x01")},
		"2 [0] x":        {Value: []byte("\x00\x00\x00\x00\x02\x00x"), Headers: header("__key_schema_id", guid)},
		"3 [0] \x00body": {Value: []byte("\x00body"), Headers: header("__value_schema_id", "\x00\x00\x00\x00\x03")},

		"abababab-abab-abab-abab-abababababab [2] body": {Value: []byte("body"), Headers: header("__value_schema_id", guid+"\x02\x04")},
	} {
		frame, ok := Unframe(r, false)
		require.True(t, ok, want)
		path, payload, ok := frame.Message(nil)
		require.True(t, ok, want)
		require.Equal(t, want, fmt.Sprintf("%s %v %s", frame.ID, path, payload))
	}
	for _, value := range []string{"", "\x00\x00\x00\x01", "{}", "\x00\xff\x00\x00\x00"} {
		_, ok := Unframe(&record.Record{Value: []byte(value)}, false)
		require.False(t, ok, value)
	}
	for _, indexes := range []string{"", "\x01", "\x04\x02", "\x02\x01", "\xfe\xff\xff\x7f"} {
		_, _, ok := (&Frame{Payload: []byte(indexes)}).Message(nil)
		require.False(t, ok, indexes)
	}
}

func TestOutagesAreNotTheRecordsFault(t *testing.T) {
	r := fake(t)
	cache := cacheOf(t, config.Registry{URLs: []string{r.URL()}, Token: "s3cret"})
	for _, status := range []int{200, 400, 401, 403, 404, 429, 500, 503} {
		r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
			http.Error(w, request.Header.Get("Authorization"), status)
			return true
		})
		_, err := cache.Get(t.Context(), ID{number: 1}, long)
		requireOutage(t, err, r.URL())
		require.NotContains(t, err.Error(), "s3cret")
		r.ClearInterceptors()
	}
	schema, err := cache.Get(t.Context(), ID{number: 1}, long)
	require.NoError(t, err)
	require.Equal(t, &Schema{Type: Avro, Text: `"int"`}, schema)

	r.Close()
	_, err = cache.Get(t.Context(), ID{number: 1}, long)
	require.NoError(t, err)
	_, err = cache.Get(t.Context(), ID{number: 2}, long)
	requireOutage(t, err, "cannot reach")
}

func TestUnknownSchemas(t *testing.T) {
	r := fake(t)
	cache, requests := cacheOf(t, at(r.URL())), countRequests(r)
	for range 3 {
		_, err := cache.Get(t.Context(), ID{number: 9}, long)
		requireRefusal(t, err, decode.UnknownSchema)
	}
	require.EqualValues(t, 2, requests.Load())

	r.SeedSchema("late", 1, 9, sr.Schema{Schema: `"long"`})
	cache.entries[ID{number: 9}].expires = time.Unix(1, 0)
	_, err := cache.Get(t.Context(), ID{number: 9}, long)
	require.NoError(t, err)

	r.Reset()
	_, err = cache.Get(t.Context(), ID{number: 1}, long)
	requireOutage(t, err, "no schemas at all")
}

func TestLaggingReplica(t *testing.T) {
	r := fake(t)
	var asked atomic.Int32
	r.Intercept(func(http.ResponseWriter, *http.Request) bool {
		if asked.Add(1) == 2 {
			r.SeedSchema("new", 1, 2, sr.Schema{Schema: `"long"`})
		}
		return false
	})
	cache := cacheOf(t, at(r.URL()))
	_, err := cache.Get(t.Context(), ID{number: 2}, time.Now())
	require.NoError(t, err)

	cache.client.lag = 20 * time.Millisecond
	_, err = cache.Get(t.Context(), ID{number: 3}, time.Now().Add(time.Hour))
	requireRefusal(t, err, decode.UnknownSchema)

	behind, down := fake(t), fake(t)
	down.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	replicas := cacheOf(t, at(down.URL(), behind.URL(), r.URL()))
	_, err = replicas.Get(t.Context(), ID{number: 2}, long)
	require.NoError(t, err)
	_, err = replicas.Get(t.Context(), ID{number: 3}, long)
	requireOutage(t, err, "503")
}

func TestCallersShareARequest(t *testing.T) {
	r := fake(t)
	cache, requests := cacheOf(t, at(r.URL())), countRequests(r)
	arrived := make(chan struct{})
	var first atomic.Bool
	r.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		if first.CompareAndSwap(false, true) {
			close(arrived)
			<-request.Context().Done()
		}
		return false
	})
	impatient, giveUp := context.WithCancel(t.Context())
	errs := make([]error, 20)
	var callers sync.WaitGroup
	callers.Go(func() { _, errs[0] = cache.Get(impatient, ID{number: 1}, long) })
	<-arrived
	for i := 1; i < len(errs); i++ {
		callers.Go(func() { _, errs[i] = cache.Get(t.Context(), ID{number: 1}, long) })
	}
	giveUp()
	callers.Wait()
	require.ErrorIs(t, errs[0], context.Canceled)
	require.NoError(t, errors.Join(errs[1:]...))
	require.EqualValues(t, 2, requests.Load())
}

func TestCacheIsBounded(t *testing.T) {
	cache := cacheOf(t, at(fake(t).URL()))
	done := make(chan struct{})
	close(done)
	for i := range int32(2 * maxCached) {
		cache.entries[ID{number: 100 + i}] = &entry[*Schema]{done: done}
	}
	_, err := cache.Get(t.Context(), ID{number: 1}, long)
	require.NoError(t, err)
	require.Len(t, cache.entries, maxCached)
}

func TestLogins(t *testing.T) {
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("reader:p@ss"))
	for header, cfg := range map[string]config.Registry{basic: {Username: "reader", Password: "p@ss"}, "Bearer t0ken": {Token: "t0ken"}} {
		server := httptest.NewTLSServer(srfake.NewRegistry(srfake.WithAuth(header)).Handler())
		t.Cleanup(server.Close)
		cfg.URLs = []string{server.URL}
		require.ErrorContains(t, Check(t.Context(), cfg), "certificate")

		cfg.TLS.CAFile = filepath.Join(t.TempDir(), "ca.pem")
		require.ErrorContains(t, Check(t.Context(), cfg), "schema_registry.tls.ca_file")
		require.NoError(t, os.WriteFile(cfg.TLS.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
		require.NoError(t, Check(t.Context(), cfg))

		cfg.Password, cfg.Token = "wrong", ""
		require.ErrorContains(t, Check(t.Context(), cfg), "username and password")
	}
}

func TestRegistryWithoutGUIDs(t *testing.T) {
	for _, body := range []string{`{"error_code":404,"message":"HTTP 404 Not Found"}`, "no such page"} {
		r := fake(t)
		var missing atomic.Value
		r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
			if !strings.HasPrefix(request.URL.Path, missing.Load().(string)) {
				return false
			}
			http.Error(w, body, http.StatusNotFound)
			return true
		})
		cache, junk := cacheOf(t, at(r.URL())), ID{isGUID: true}
		missing.Store("/") // as a proxy with nothing behind it
		_, err := cache.Get(t.Context(), junk, long)
		requireOutage(t, err, "404")

		missing.Store("/schemas/guids/")
		_, err = cache.Get(t.Context(), junk, long)
		requireRefusal(t, err, decode.UnknownSchema)
	}
}

func TestPassing404IsNotAnUnknownGUID(t *testing.T) {
	r := fake(t)
	var asked atomic.Int32
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if !strings.HasPrefix(request.URL.Path, "/schemas/guids/") {
			return false
		} else if asked.Add(1) == 1 {
			http.NotFound(w, request)
		} else {
			_, _ = w.Write([]byte(`{"schema":"\"int\""}`))
		}
		return true
	})
	schema, err := cacheOf(t, at(r.URL())).Get(t.Context(), ID{isGUID: true}, long)
	require.NoError(t, err)
	require.Equal(t, `"int"`, schema.Text)
}

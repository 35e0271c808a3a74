package catalog

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ingest/internal/testkit"
)

// cloud describes one kind of object store.
type cloud struct {
	name, root       string
	tokenKey, expiry string // the properties of a temporary credential
	serve            func(*fakeStore, http.ResponseWriter, *http.Request, []byte)
}

var clouds = []cloud{
	{"s3", "s3://lake", "s3.session-token", "s3.session-token-expires-at-ms", (*fakeStore).s3},
	{"gcs", "gs://lake", "gcs.oauth2.token", "gcs.oauth2.token-expires-at", (*fakeStore).gcs},
	{"azure", "abfss://lake@acct.dfs.core.windows.net", "adls.sas-token.acct.dfs.core.windows.net", "adls.sas-token-expires-at-ms.acct.dfs.core.windows.net", (*fakeStore).azure},
}

// fakeStore is one bucket, named lake.
type fakeStore struct {
	cloud
	url         string
	connections atomic.Int32
	// hook sees each request first, and may return a status to fail it with.
	hook atomic.Pointer[func(r *http.Request, token string) int]

	mu      sync.Mutex
	objects map[string][]byte
	parts   map[string][]byte // of unfinished uploads
}

func eachCloud(t *testing.T, test func(*testing.T, *fakeStore)) {
	for _, c := range clouds {
		t.Run(c.name, func(t *testing.T) { test(t, newFakeStore(t, c)) })
	}
}

func newFakeStore(t testing.TB, c cloud) *fakeStore {
	f := &fakeStore{cloud: c, objects: map[string][]byte{}, parts: map[string][]byte{}}
	server := httptest.NewUnstartedServer(f)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			f.connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

func (f *fakeStore) props(token string) map[string]string {
	if f.name == "azure" {
		token = "sv=1&sig=" + token
	}
	return map[string]string{
		"s3.endpoint": f.url, "s3.access-key-id": "key", "s3.secret-access-key": "secret-key",
		"gcs.service.host": f.url, "adls.endpoint": f.url + "/acct", f.tokenKey: token,
	}
}

// catalog returns a SQLite catalog whose warehouse is this store.
func (f *fakeStore) catalog(t testing.TB, token string) *Catalog {
	return open(t, Config{URI: "sqlite:///" + t.TempDir() + "/c.db", Warehouse: f.root + "/wh/", Properties: f.props(token)})
}

func (f *fakeStore) intercept(hook func(r *http.Request, token string) int) { f.hook.Store(&hook) }

func (f *fakeStore) counts() (objects, unfinished int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.objects), len(f.parts)
}

func (f *fakeStore) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	token := r.Header.Get("X-Amz-Security-Token") + r.URL.Query().Get("sig")
	if bearer, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		token = bearer
	}
	if hook := f.hook.Load(); hook != nil {
		if code := (*hook)(r, token); code == http.StatusUnauthorized && f.name == "s3" {
			fail(w, http.StatusBadRequest, "ExpiredToken", token)
			return
		} else if code != 0 {
			fail(w, code, "Injected", token)
			return
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.serve(f, w, r, body)
}

func fail(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("X-Ms-Error-Code", code)
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

func (f *fakeStore) read(w http.ResponseWriter, r *http.Request, key, missing string) {
	data, ok := f.objects[key]
	switch {
	case !ok:
		fail(w, http.StatusNotFound, missing, "")
	case r.Method == http.MethodDelete:
		delete(f.objects, key)
		w.WriteHeader(map[string]int{"s3": 204, "gcs": 204, "azure": 202}[f.name])
	default:
		http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(data))
	}
}

// page formats the key and size of two objects at most, and returns the token for more.
func (f *fakeStore) page(q url.Values, token, separator, format string) (items, next string) {
	var out []string
	for _, key := range slices.Sorted(maps.Keys(f.objects)) {
		if !strings.HasPrefix(key, q.Get("prefix")) || key < q.Get(token) {
			continue
		}
		if len(out) == 2 {
			next = key
			break
		}
		out = append(out, fmt.Sprintf(format, key, len(f.objects[key])))
	}
	return strings.Join(out, separator), next
}

func (f *fakeStore) finish(key string) {
	f.objects[key] = f.parts[key]
	delete(f.parts, key)
}

func (f *fakeStore) s3(w http.ResponseWriter, r *http.Request, body []byte) {
	key, q := strings.TrimPrefix(r.URL.Path, "/lake/"), r.URL.Query()
	switch {
	case q.Has("list-type"):
		items, next := f.page(q, "continuation-token", "", "<Contents><Key>%s</Key><Size>%d</Size><LastModified>2030-01-02T03:04:05Z</LastModified></Contents>")
		fmt.Fprintf(w, "<ListBucketResult>%s<NextContinuationToken>%s</NextContinuationToken></ListBucketResult>", items, next)
	case q.Has("uploads"):
		f.parts[key] = nil
		fmt.Fprint(w, "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>")
	case q.Has("partNumber"):
		f.parts[key] = append(f.parts[key], body...)
		w.Header().Set("ETag", `"1"`)
	case q.Has("uploadId") && r.Method == http.MethodDelete:
		delete(f.parts, key)
		w.WriteHeader(http.StatusNoContent)
	case q.Has("uploadId"):
		f.finish(key)
		fmt.Fprint(w, "<CompleteMultipartUploadResult/>")
	case r.Method == http.MethodPut:
		f.objects[key] = body
	default:
		f.read(w, r, key, "NoSuchKey")
	}
}

func (f *fakeStore) azure(w http.ResponseWriter, r *http.Request, body []byte) {
	key := strings.TrimPrefix(r.URL.Path, "/acct/lake/")
	switch comp := r.URL.Query().Get("comp"); {
	case comp == "list":
		items, next := f.page(r.URL.Query(), "marker", "", "<Blob><Name>%s</Name><Properties><Content-Length>%d</Content-Length><Last-Modified>Wed, 02 Jan 2030 03:04:05 GMT</Last-Modified></Properties></Blob>")
		fmt.Fprintf(w, "<EnumerationResults><Blobs>%s</Blobs><NextMarker>%s</NextMarker></EnumerationResults>", items, next)
		return
	case comp == "block":
		f.parts[key] = append(f.parts[key], body...)
	case comp == "blocklist":
		f.finish(key)
	case r.Method == http.MethodPut:
		f.objects[key] = body
	default:
		if span := r.Header.Get("X-Ms-Range"); span != "" {
			r.Header.Set("Range", span)
		}
		f.read(w, r, key, "BlobNotFound")
		return
	}
	w.WriteHeader(http.StatusCreated)
}

func (f *fakeStore) gcs(w http.ResponseWriter, r *http.Request, body []byte) {
	key := r.URL.Query().Get("name")
	switch kind := r.URL.Query().Get("uploadType"); {
	case r.URL.Path == "/session":
		f.parts[key] = append(f.parts[key], body...)
		if strings.HasSuffix(r.Header.Get("Content-Range"), "/*") {
			w.Header().Set("X-Http-Status-Code-Override", "308")
			return
		}
		f.finish(key)
	case kind == "resumable":
		w.Header().Set("Location", f.url+"/session?"+r.URL.RawQuery)
		return
	case kind == "multipart":
		_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
		testkit.Must(parts.NextPart())
		f.objects[key] = testkit.Must(io.ReadAll(testkit.Must(parts.NextPart())))
	case r.URL.Path == "/storage/v1/b/lake/o":
		items, next := f.page(r.URL.Query(), "pageToken", ",", `{"name":%q,"size":"%d","updated":"2030-01-02T03:04:05Z"}`)
		fmt.Fprintf(w, `{"items":[%s],"nextPageToken":%q}`, items, next)
		return
	default:
		f.read(w, r, strings.TrimPrefix(r.URL.Path, "/storage/v1/b/lake/o/"), "notFound")
		return
	}
	sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(f.objects[key], crc32.MakeTable(crc32.Castagnoli)))
	_ = json.NewEncoder(w).Encode(map[string]string{"name": key, "size": fmt.Sprint(len(f.objects[key])), "crc32c": base64.StdEncoding.EncodeToString(sum)})
}

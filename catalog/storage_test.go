package catalog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"ingest/internal/testkit"
)

// large takes three parts in every store.
var large = func() []byte {
	data := make([]byte, 11<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

func upload(ctx context.Context, tbl *Table, location string, data []byte) error {
	w, err := tbl.Upload(ctx, location)
	if err != nil {
		return err
	}
	_, err = w.Write(data)
	return errors.Join(err, w.Close())
}

func TestObjectStores(t *testing.T) {
	eachCloud(t, func(t *testing.T, f *fakeStore) {
		ctx, c := t.Context(), f.catalog(t, "token-1")
		check(t, c.Ping(ctx))
		tbl := c.Table("shop.orders")
		location := testkit.Must(commitOn(t, tbl, testkit.Must(tbl.Create(ctx, orders())))).Location() + "/a b+é"
		for _, data := range [][]byte{{}, large, large[:100]} {
			check(t, upload(ctx, tbl, location, data))
			f.mu.Lock()
			stored := f.objects["wh/shop.db/orders/a b+é"]
			f.mu.Unlock()
			if !bytes.Equal(testkit.Must(tbl.Get(ctx, location)), data) || !bytes.Equal(stored, data) {
				t.Fatalf("%d bytes came back changed", len(data))
			}
		}

		files := testkit.Must(tbl.FS(ctx))
		file := testkit.Must(files.Open(location))
		tail := make([]byte, 20)
		if n, err := file.ReadAt(tail, 90); !errors.Is(err, io.EOF) || !bytes.Equal(tail[:n], large[90:100]) {
			t.Errorf("ReadAt: %d, %v", n, err)
		}
		testkit.Must(file.Seek(-60, io.SeekEnd))
		if !bytes.Equal(testkit.Must(io.ReadAll(file)), large[40:100]) || testkit.Must(file.Stat()).Size() != 100 {
			t.Error("wrong bytes after Seek, or a wrong size")
		}
		check(t, file.Close())
		check(t, files.Remove(location))
		_, err := tbl.Get(ctx, location)
		wantError(t, err, fs.ErrNotExist)

		f.intercept(func(*http.Request, string) int { return http.StatusForbidden })
		_, err = tbl.Get(ctx, location)
		wantHidden(t, err, "token-1")
		if errors.Is(err, fs.ErrNotExist) || c.Ping(ctx) == nil {
			t.Errorf("a denied request passed for a missing file or a good Ping: %v", err)
		}
	})
}

func TestAbortedUploadLeavesNoFile(t *testing.T) {
	eachCloud(t, func(t *testing.T, f *fakeStore) {
		tbl := f.catalog(t, "token-1").Table("shop.orders")
		for _, data := range [][]byte{nil, large[:100], large} {
			ctx, cancel := context.WithCancel(t.Context())
			w := testkit.Must(tbl.Upload(ctx, f.root+"/file"))
			testkit.Must(w.Write(data))
			cancel()
			wantError(t, w.Close(), context.Canceled)
			// GCS and Azure expire unfinished uploads by themselves; S3 does not.
			if objects, unfinished := f.counts(); objects > 0 || unfinished > 0 && f.name == "s3" {
				t.Fatalf("%d objects and %d unfinished uploads", objects, unfinished)
			}
		}
	})
}

func TestFailedWritesAreReported(t *testing.T) {
	eachCloud(t, func(t *testing.T, f *fakeStore) {
		tbl := f.catalog(t, "token-1").Table("shop.orders")
		base := testkit.Must(tbl.Create(t.Context(), orders()))
		var failures atomic.Int32
		f.intercept(func(r *http.Request, _ string) int {
			if r.Method != http.MethodGet && failures.Add(-1) >= 0 {
				return http.StatusServiceUnavailable
			}
			return 0
		})
		failures.Store(1000)
		w := testkit.Must(tbl.Upload(t.Context(), f.root+"/file"))
		testkit.Must(w.Write([]byte("rows")))
		wantRetriable(t, w.Close())
		wantRetriable(t, w.Close())
		_, err := commitOn(t, tbl, base)
		wantRetriable(t, err)
		if !testkit.Must(tbl.Load(t.Context())).Equals(base) {
			t.Fatal("the catalog moved to a metadata file that was not written")
		}
		failures.Store(1)
		testkit.Must(commitOn(t, tbl, base))
	})
}

func TestConnectionsAreReused(t *testing.T) {
	eachCloud(t, func(t *testing.T, f *fakeStore) {
		const parallel, rounds = 32, 4
		c := f.catalog(t, "token-1")
		for range rounds {
			var arrived, done sync.WaitGroup
			arrived.Add(parallel)
			f.intercept(func(*http.Request, string) int {
				arrived.Done()
				arrived.Wait()
				return 0
			})
			for i := range parallel {
				done.Go(func() {
					if err := c.Table(fmt.Sprint("shop.t", i)).Put(t.Context(), fmt.Sprint(f.root, "/", i), large[:100]); err != nil {
						t.Error(err)
					}
				})
			}
			done.Wait()
		}
		if n := f.connections.Load(); n > 2*parallel {
			t.Fatalf("%d connections for %d rounds of %d writes", n, rounds, parallel)
		}
	})
}

func TestCatalogsKeepTheirCredentials(t *testing.T) {
	eachCloud(t, func(t *testing.T, f *fakeStore) {
		var seen atomic.Value
		f.intercept(func(_ *http.Request, token string) int {
			seen.Store(token)
			return 0
		})
		catalogs := map[string]*Catalog{"token-a": f.catalog(t, "token-a"), "token-b": f.catalog(t, "token-b")}
		for _, token := range []string{"token-a", "token-b", "token-a"} {
			check(t, catalogs[token].Table("shop.orders").Put(t.Context(), f.root+"/file", []byte("rows")))
			if seen.Load() != token {
				t.Fatalf("sent %v, want %s", seen.Load(), token)
			}
		}
	})
}

func TestOtherWaysToConfigure(t *testing.T) {
	login := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		reply(w, map[string]any{"access_token": "from-key", "expires_in": 3600})
	}))
	defer login.Close()
	type props = map[string]string
	s3, gcs, azure := newFakeStore(t, clouds[0]), newFakeStore(t, clouds[1]), newFakeStore(t, clouds[2])
	for _, c := range []struct {
		store              *fakeStore
		root, header, want string
		props              props
	}{
		{s3, "s3a://lake", "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id", "alias/lake", props{
			"s3.endpoint": s3.url, "client.access-key-id": "key", "client.secret-access-key": "secret-key", "s3.sse.type": "kms", "s3.sse.key": "alias/lake",
		}},
		{gcs, "gs://lake", "Authorization", "Bearer from-key", props{
			"gcs.service.host": gcs.url, "gcs.jsonkey": `{"type":"authorized_user","client_id":"me","refresh_token":"r","token_uri":"` + login.URL + `"}`,
		}},
		{azure, "abfs://lake", "Authorization", "SharedKey acct:", props{
			"adls.endpoint": azure.url + "/acct", "adls.account-name": "acct", "adls.account-key": "a2V5",
		}},
		{azure, "wasbs://lake@acct.blob.core.windows.net", "Authorization", "SharedKey acct:", props{
			"adls.connection-string": "DefaultEndpointsProtocol=http;AccountName=acct;AccountKey=a2V5;BlobEndpoint=" + azure.url + "/acct",
		}},
	} {
		c.store.intercept(func(r *http.Request, _ string) int {
			if got := r.Header.Get(c.header); !strings.HasPrefix(got, c.want) {
				t.Errorf("%s: %s is %q, want %q", c.root, c.header, got, c.want)
			}
			return 0
		})
		tbl := open(t, Config{Warehouse: t.TempDir(), Properties: c.props}).Table("shop.orders")
		check(t, tbl.Put(t.Context(), c.root+"/file", []byte("rows")))
	}
}

func TestAzureRefusesKeysThatWouldBeEscaped(t *testing.T) {
	f := newFakeStore(t, clouds[2])
	wantError(t, f.catalog(t, "token-1").Table("shop.orders").Put(t.Context(), f.root+"/50%", nil), ErrRefused)
}

func BenchmarkSmallPut(b *testing.B) {
	for _, c := range clouds {
		b.Run(c.name, func(b *testing.B) {
			tbl := newFakeStore(b, c).catalog(b, "token-1").Table("shop.orders")
			b.ReportAllocs()
			for b.Loop() {
				check(b, tbl.Put(b.Context(), c.root+"/file", large[:4096]))
			}
		})
	}
}

package catalog

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ingest/internal/testkit"
)

func TestRESTLogsInAgain(t *testing.T) {
	f := newFakeREST(t, t.TempDir())
	logins, valid, lifetime := 0, "", 3600.0
	f.hook = func(w http.ResponseWriter, r *http.Request) bool {
		switch bearer := r.Header.Get("Authorization"); {
		case r.Header.Get("X-Realm") != "eu":
			w.WriteHeader(http.StatusTeapot)
		case r.URL.Path == "/v1/oauth/tokens" && r.FormValue("client_id")+r.FormValue("client_secret") == "mehunter2":
			logins++
			valid = fmt.Sprint("token-", logins)
			reply(w, map[string]any{"access_token": valid, "expires_in": lifetime})
		case r.URL.Path == "/v1/oauth/tokens":
			restFail(w, 400, "BadRequestException", "unknown secret "+r.FormValue("client_secret"))
		case bearer != "Bearer "+valid:
			restFail(w, 401, "NotAuthorizedException", "bad "+bearer)
		default:
			return false
		}
		return true
	}
	as := func(key, value string) *Table {
		return open(t, Config{URI: f.url, Properties: map[string]string{key: value, "header.X-Realm": "eu"}}).Table("a.b.orders")
	}
	tbl := as("credential", "me:hunter2")
	meta := testkit.Must(tbl.Create(t.Context(), orders()))
	testkit.Must(as("token", "token-1").Load(t.Context()))

	f.set(func() { valid, lifetime = "revoked", 1e-9 })
	testkit.Must(commitOn(t, tbl, meta)) // logs in after the 401
	testkit.Must(tbl.Load(t.Context()))  // and because the token has run out
	f.set(func() {
		if logins != 3 {
			t.Errorf("%d logins, want 3", logins)
		}
	})
	for key, value := range map[string]string{"token": "hunter3", "credential": "me:hunter3"} {
		_, err := as(key, value).Load(t.Context())
		wantRetriable(t, err)
		wantHidden(t, err, "hunter3")
	}
}

func TestRESTConflictWithNoTableIsRetried(t *testing.T) {
	f := newFakeREST(t, t.TempDir())
	f.hook = func(w http.ResponseWriter, r *http.Request) bool {
		refuse := strings.HasSuffix(r.URL.Path, "/tables")
		if refuse {
			restFail(w, 409, "CommitFailedException", "busy")
		}
		return refuse
	}
	tbl := open(t, Config{URI: f.url}).Table("a.b.orders")
	_, err := tbl.Create(t.Context(), orders())
	wantRetriable(t, err)
	f.set(func() { f.hook = nil })
	testkit.Must(tbl.Create(t.Context(), orders()))
}

func TestRESTSigV4(t *testing.T) {
	f := newFakeREST(t, t.TempDir())
	f.hook = func(_ http.ResponseWriter, r *http.Request) bool {
		if auth := r.Header.Get("Authorization"); !strings.HasPrefix(auth, "AWS4-HMAC-SHA256 Credential=key/") || !strings.Contains(auth, "/eu-west-1/glue/") {
			t.Errorf("%s is signed %q", r.URL, auth)
		}
		return false
	}
	testkit.Must(open(t, Config{URI: f.url, Properties: map[string]string{
		"rest.sigv4-enabled": "true", "rest.signing-region": "eu-west-1", "rest.signing-name": "glue",
		"rest.access-key-id": "key", "rest.secret-access-key": "secret-key",
	}}).Table("shop.orders").Create(t.Context(), orders()))
}

func TestRESTOutages(t *testing.T) {
	f := newFakeREST(t, t.TempDir())
	f.hook = func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	}
	wantRetriable(t, open(t, Config{URI: f.url, Properties: map[string]string{"rest.client.socket-timeout-ms": "20"}}).Ping(t.Context()))

	requests := 0
	answer := func(status int) {
		f.set(func() {
			requests = 0
			f.hook = func(w http.ResponseWriter, r *http.Request) bool {
				if status == http.StatusFound && r.Method == http.MethodGet {
					return false
				}
				requests++
				w.Header().Set("Location", r.URL.String())
				w.WriteHeader(status)
				return true
			}
		})
	}
	answer(http.StatusServiceUnavailable)
	tbl := open(t, Config{URI: f.url}).Table("shop.orders")
	_, err := tbl.Load(t.Context())
	wantRetriable(t, err)
	f.set(func() { f.hook = nil })
	meta := testkit.Must(tbl.Create(t.Context(), orders()))

	// As a proxy would answer: none of these is the catalog's verdict.
	for _, status := range []int{200, 302, 400, 403, 404, 429, 500, 504} {
		answer(status)
		_, err := commitOn(t, tbl, meta)
		wantRetriable(t, err)
		f.set(func() {
			if requests != 1 {
				t.Errorf("after %d, the commit was sent %d times", status, requests)
			}
		})
	}
}

// vending returns a table whose catalog hands out token-N, for the N in valid at the time.
func vending(t *testing.T, store *fakeStore, valid *atomic.Int32, expiry func() time.Time) *Table {
	f := newFakeREST(t, store.root)
	f.vend = func(name string) map[string]any {
		config := store.props(fmt.Sprint("token-", valid.Load()))
		if expiry != nil {
			config[store.expiry] = fmt.Sprint(expiry().UnixMilli())
		}
		return map[string]any{"config": store.props("too-broad"), "storage-credentials": []map[string]any{
			{"prefix": store.root + "/" + name, "config": config},
			{"prefix": store.root + "/" + name + "/other", "config": store.props("too-narrow")},
		}}
	}
	tbl := open(t, Config{URI: f.url}).Table("shop.orders")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // renewals must outlive the first caller
	testkit.Must(tbl.Create(ctx, orders()))
	return tbl
}

func TestVendedCredentialsEndDuringUpload(t *testing.T) {
	for _, announced := range []bool{true, false} {
		t.Run(fmt.Sprint("announced=", announced), func(t *testing.T) {
			eachCloud(t, func(t *testing.T, store *fakeStore) {
				var valid atomic.Int32
				var expiry func() time.Time
				if announced {
					expiry = time.Now
				}
				tbl := vending(t, store, &valid, expiry)
				// Each token is good for one request.
				store.intercept(func(_ *http.Request, token string) int {
					if token != fmt.Sprint("token-", valid.Load()) {
						if announced {
							t.Errorf("sent the expired %s", token)
						}
						return http.StatusUnauthorized
					}
					valid.Add(1)
					return 0
				})
				location := store.root + "/orders/file"
				check(t, upload(t.Context(), tbl, location, large))
				if !bytes.Equal(testkit.Must(tbl.Get(t.Context(), location)), large) {
					t.Fatal("the file came back changed")
				}
				check(t, tbl.Put(t.Context(), location, []byte("rows")))
			})
		})
	}
}

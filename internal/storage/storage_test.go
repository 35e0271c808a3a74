package storage

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ingest/internal/testkit"
)

func TestParse(t *testing.T) {
	for location, want := range map[string]address{
		"/a/b://c":               {local, "", "/a/b://c"},
		"file:///a%2Fb#c":        {local, "", "/a%2Fb#c"},
		"file:/a":                {local, "", "/a"},
		"file://localhost/a":     {local, "", "/a"},
		"s3a://lake/a%20b?c":     {amazon, "lake", "a%20b?c"},
		"s3n://lake":             {amazon, "lake", ""},
		"gs://lake/a":            {google, "lake", "a"},
		"wasbs://lake@acct.x/a/": {azure, "lake@acct.x", "a/"},
	} {
		if got := testkit.Must(parse(location)); got != want {
			t.Errorf("%s: got %v, want %v", location, got, want)
		}
	}
}

func TestLocalFileAppearsWholeAndSynced(t *testing.T) {
	dir := t.TempDir()
	path := dir + "/a/..%2Fb/file"
	var synced []string
	fsync = func(f *os.File) error {
		name := strings.TrimPrefix(f.Name(), dir)
		if strings.HasSuffix(name, ".tmp") {
			name = "data"
		}
		if _, err := os.Stat(path); err == nil {
			name += " (visible)"
		}
		synced = append(synced, name)
		return nil
	}
	defer func() { fsync = (*os.File).Sync }()
	if err := testkit.Must(New(nil)).Put(t.Context(), "file://"+path, []byte("rows")); err != nil {
		t.Fatal(err)
	}
	if want := []string{"", "/a", "data", "/a/..%2Fb (visible)"}; !slices.Equal(synced, want) || string(testkit.Must(os.ReadFile(path))) != "rows" {
		t.Fatalf("synced %q, want %q", synced, want)
	}
}

func TestFailedLocalUploadLeavesNothing(t *testing.T) {
	dir, s := t.TempDir(), testkit.Must(New(nil))
	ctx, cancel := context.WithCancel(t.Context())
	w := testkit.Must(s.Upload(ctx, dir+"/file"))
	testkit.Must(w.Write([]byte("rows")))
	cancel()
	if err := w.Close(); !errors.Is(err, context.Canceled) {
		t.Errorf("Close after cancel: %v", err)
	}
	full := errors.New("disk full")
	fsync = func(*os.File) error { return full }
	defer func() { fsync = (*os.File).Sync }()
	if err := s.Put(t.Context(), dir+"/file", []byte("rows")); !errors.Is(err, full) {
		t.Errorf("Put: %v", err)
	}
	if _, err := s.Get(t.Context(), dir+"/file"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Get: %v", err)
	}
	if left := testkit.Must(filepath.Glob(dir + "/*")); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestGrantsAreRenewedAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var renewals int
		var outage error
		fiveSeconds := func() []Grant {
			return []Grant{{Config: map[string]string{"gcs.oauth2.token-expires-at": strconv.FormatInt(time.Now().Add(5*time.Second).UnixMilli(), 10)}}}
		}
		g := newGrants(func(context.Context) ([]Grant, error) {
			renewals++
			return fiveSeconds(), outage
		})
		g.set(fiveSeconds())
		after := func(wait time.Duration, wantRenewals int, wantErr error) {
			t.Helper()
			time.Sleep(wait) // on synctest's clock
			if err := g.refresh(t.Context()); !errors.Is(err, wantErr) || renewals != wantRenewals {
				t.Fatalf("%d renewals and error %v, want %d and %v", renewals, err, wantRenewals, wantErr)
			}
		}
		after(2*time.Second, 0, nil)
		after(time.Second, 1, nil)
		outage = errors.New("catalog down")
		after(3*time.Second, 2, nil) // the old grant still works
		after(0, 2, nil)
		after(2*time.Second, 3, outage)
	})
}

func TestRedact(t *testing.T) {
	s := testkit.Must(New(map[string]string{"header.Authorization": "Bearer hunter2", "s3.region": "eu-west-1"}))
	cause := errors.New(`Put "https://me:pw@host/a?sig=abc": hunter2 is unknown in eu-west-1`)
	err := s.Redact(cause)
	if want := `Put "https://host/a": *** is unknown in eu-west-1`; err.Error() != want || !errors.Is(err, cause) {
		t.Fatalf("got %q, want %q", err, want)
	}
}

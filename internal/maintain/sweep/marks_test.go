package sweep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"ingest/catalog"
	"ingest/internal/testkit"
)

func TestGraceStartsAgain(t *testing.T) {
	edit := func(change func([]byte) []byte) func(*fixture, string) {
		return func(r *fixture, _ string) {
			require.NoError(r, os.WriteFile(r.marks()[0], change(testkit.Must(os.ReadFile(r.marks()[0]))), 0o666))
		}
	}
	for name, event := range map[string]func(r *fixture, file string){
		"written again": func(r *fixture, file string) {
			require.NoError(r, os.Chtimes(file, time.Time{}, r.now.Add(time.Minute)))
		},
		"reachable again": func(r *fixture, file string) {
			r.commit(file)
			r.after(0)
			r.commit(r.put("data/next.parquet", ""))
			r.ExpireSnapshots()
		},
		"marks emptied":   edit(func([]byte) []byte { return nil }),
		"marks cut short": edit(func(data []byte) []byte { return data[:len(data)-1] }),
		"time damaged":    edit(func(data []byte) []byte { data[len(data)-12] = 0; return data }),
		"marks of the future": func(r *fixture, _ string) {
			require.NoError(r, os.Remove(r.marks()[0]))
			r.after(1000 * grace)
			r.now = r.now.Add(-1000 * grace)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			file := r.put(r.own("data/"), "rows")
			r.after(0)
			event(r, file)
			require.Zero(t, r.after(grace).Deleted)
			r.after(grace)
			require.NoFileExists(t, file)
			require.Len(t, r.marks(), 1)
		})
	}
}

func TestMarksAreForOneTable(t *testing.T) {
	r, other := newFixture(t), newFixture(t)
	// An unfinished upload has the same name under any table.
	stray := "." + strings.Repeat("A", 26) + ".tmp"
	require.NoError(t, os.Link(r.put(stray, ""), other.dir+"/"+stray))
	other.after(0)
	r.put(marksDir+"/theirs"+marksSuffix, string(testkit.Must(os.ReadFile(other.marks()[0]))))
	require.Equal(t, Result{Marked: 1}, r.after(2*grace))
	require.Equal(t, 1, r.after(grace).Deleted)
}

// skewedStore has a clock that is ahead of this machine's.
type skewedStore struct {
	*catalog.Table
	ahead time.Duration
}

func (s skewedStore) List(ctx context.Context, dir string, visit func(catalog.File) error) error {
	return s.Table.List(ctx, dir, func(f catalog.File) error {
		if strings.HasSuffix(f.Location, "/"+clockName) {
			f.Modified = f.Modified.Add(s.ahead)
		}
		return visit(f)
	})
}

func TestTheStoresClockCounts(t *testing.T) {
	r := newFixture(t)
	r.put(r.own(""), "")
	r.after(-2 * grace)
	// By this machine's clock, the mark is long due.
	require.Equal(t, Result{Marked: 1}, testkit.Must(Run(t.Context(), Config{Table: skewedStore{r.Table.Table, -2*grace + time.Hour}, Grace: grace})))
	require.Equal(t, Result{Deleted: 1}, testkit.Must(Run(t.Context(), Config{Table: skewedStore{r.Table.Table, -grace + time.Hour}, Grace: grace})))
}

func TestEachCallFailsInTurn(t *testing.T) {
	for _, mode := range []string{"fails", "lands and fails", "is the last"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			for turn, struck := int32(1), true; struck; turn++ {
				r := newFixture(t)
				r.commit(r.put("data/expired.parquet", "rows"))
				r.commit(r.put("data/live.parquet", "rows"))
				r.ExpireSnapshots()
				r.after(0)
				young := r.put(r.own("data/"), "rows")
				before := len(r.files())

				var calls atomic.Int32
				stop := r.Faults.Always("", func(_ context.Context, _ testkit.Op, call func() error) error {
					switch n := calls.Add(1); {
					case n == turn && mode == "lands and fails":
						return errors.Join(call(), testkit.ErrInjected)
					case n == turn || n > turn && mode == "is the last":
						return testkit.ErrInjected
					}
					return call()
				})
				r.now = r.now.Add(grace)
				_, err := Run(t.Context(), r.config())
				if struck = calls.Load() >= turn; struck {
					require.ErrorIs(t, err, testkit.ErrInjected, "call %d", turn)
					require.NotErrorIs(t, err, ErrRefused)
				} else {
					require.NoError(t, err)
					require.Greater(t, turn, int32(12))
				}

				stop()
				require.Equal(t, 1, r.after(0).Marked)
				require.Len(t, r.files(), before-3, "the expired file, its manifest and its list go")
				require.FileExists(t, young)
				require.FileExists(t, r.dir+"/data/live.parquet")
				require.Len(t, r.marks(), 1)
			}
		})
	}
}

func TestOneStuckFileHoldsUpNoOther(t *testing.T) {
	r := newFixture(t)
	for i := range 50 {
		r.put(r.own(fmt.Sprint(i, "/")), "")
	}
	r.after(0)
	r.Faults.Always("delete", func(_ context.Context, op testkit.Op, call func() error) error {
		if strings.Contains(op.Location, "/7/") {
			return testkit.ErrInjected
		}
		return call()
	})
	r.now = r.now.Add(grace)
	result, err := Run(t.Context(), r.config())
	require.ErrorIs(t, err, testkit.ErrInjected)
	require.Equal(t, Result{Deleted: 49}, result)
}

func TestRunsAtOnce(t *testing.T) {
	r := newFixture(t)
	r.commit(r.put("data/live.parquet", "rows"))
	want := r.files()
	for range 300 {
		r.put(r.own("data/"), "")
	}
	for round := range 3 {
		var runs errgroup.Group
		for range 2 {
			runs.Go(func() error { _, err := Run(t.Context(), r.config()); return err })
		}
		require.NoError(t, runs.Wait())
		if r.now = r.now.Add(grace / 2); round < 2 {
			require.Len(t, r.files(), len(want)+300)
		}
	}
	require.Equal(t, want, r.files())
	require.Equal(t, Result{}, r.after(0))
	require.Len(t, r.marks(), 1)
}

func TestSlowRunDoesNotRestoreAMark(t *testing.T) {
	r := newFixture(t)
	file := r.put(r.own("data/"), "rows")
	r.after(0)
	r.Faults.Next("upload", testkit.Before(func() {
		r.commit(file)
		r.after(0)
	}))
	r.after(0)
	require.Len(t, r.marks(), 2)
	r.commit(r.put("data/b.parquet", "rows"))
	r.ExpireSnapshots()
	require.Zero(t, r.after(grace).Deleted)
}

func TestMarksReplacedWhileRead(t *testing.T) {
	r := newFixture(t)
	r.put(r.own(""), "")
	r.after(0)
	var overtaken atomic.Bool
	r.Faults.Always("open", func(_ context.Context, op testkit.Op, call func() error) error {
		if strings.HasSuffix(op.Location, marksSuffix) && !overtaken.Swap(true) {
			r.after(0)
		}
		return call()
	})
	r.after(grace / 2)
	require.Equal(t, 1, r.after(grace/2).Deleted)
}

func TestStoredForm(t *testing.T) {
	r := newFixture(t)
	r.now = time.Unix(0, 0x0102030405060708)
	file := r.put("data/a.parquet", "rows")
	require.NoError(t, os.Chtimes(file, time.Time{}, time.UnixMilli(1000)))
	manifest, list := r.commit(file)
	r.commit(r.put("data/b.parquet", "rows"))
	r.ExpireSnapshots()
	r.after(0)
	require.NoError(t, errors.Join(os.Remove(manifest), os.Remove(list)))
	r.after(0)
	records, ok := bytes.CutPrefix(testkit.Must(os.ReadFile(r.marks()[0])), []byte("ingest-marks 1 "+r.Meta().TableUUID().String()+"\n"))
	require.True(t, ok)
	require.Equal(t, "987b5aecfaacb52f2fffa885febf4749"+"0102030405060708", fmt.Sprintf("%x", records[:len(records)-4]))
}

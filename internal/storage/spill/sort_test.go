package spill

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type account struct{ share, used, peak int64 }

func (a *account) Share() int64 { return a.share }

func (a *account) Add(bytes int64) {
	a.used += bytes
	a.peak = max(a.peak, a.used)
}

func sorterOf(t *testing.T, share int64, records [][]byte) (*Sorter, *account) {
	memory := &account{share: share}
	s := NewSorter(Config{Dirs: []string{t.TempDir()}, Remedy: "make room", Memory: memory, Divisor: 1})
	t.Cleanup(func() {
		s.Close()
		require.Zero(t, memory.used)
	})
	for _, record := range records {
		require.NoError(t, s.Add(record))
	}
	return s, memory
}

func requireDrains(t *testing.T, s *Sorter, room int64, records [][]byte) {
	var got [][]byte
	require.NoError(t, s.Drain(t.Context(), room, func(record []byte) error {
		got = append(got, bytes.Clone(record))
		return nil
	}))
	require.True(t, slices.EqualFunc(slices.SortedFunc(slices.Values(records), bytes.Compare), got, bytes.Equal))
}

// randomRecords are mostly zeros, so many differ only in their lengths or after a slot's prefix.
func randomRecords(n int) [][]byte {
	random, records := rand.New(rand.NewPCG(3, 4)), make([][]byte, n)
	for i := range records {
		records[i] = make([]byte, random.IntN(40))
		for j := range records[i] {
			records[i][j] = byte(random.IntN(10)/9) * 255
		}
	}
	return records
}

func FuzzSorter(f *testing.F) {
	f.Add([]byte("b,a,,a\x00,a,0123456789abcdefY,0123456789abcdefX"), uint16(0))
	f.Add(bytes.Join(randomRecords(300), []byte(",")), uint16(5000))
	f.Add([]byte{}, uint16(60000))
	f.Fuzz(func(t *testing.T, data []byte, share uint16) {
		records := bytes.Split(data, []byte(","))
		s, _ := sorterOf(t, int64(share), records)
		requireDrains(t, s, int64(share), records)
	})
}

func TestMergesInPassesWithinItsMemory(t *testing.T) {
	const share = 300 << 10
	records := randomRecords(60_000)
	s, memory := sorterOf(t, share, records)
	require.Greater(t, len(s.runs.list), 8)
	names, err := os.ReadDir(s.cfg.Dirs[0])
	require.NoError(t, err)
	require.Empty(t, names)
	requireDrains(t, s, share, records)
	require.Less(t, memory.peak, int64(share*5/4))
}

func TestSortsRecordsLargerThanItsMemory(t *testing.T) {
	records := [][]byte{bytes.Repeat([]byte("b"), 200_000), []byte("c"), bytes.Repeat([]byte("a"), 100_000)}
	s, _ := sorterOf(t, 1000, records)
	requireDrains(t, s, 1000, records)
}

func TestFollowsAShrinkingShare(t *testing.T) {
	records := randomRecords(12_000)
	s, memory := sorterOf(t, 400<<10, records[:10_000])
	require.NotEmpty(t, s.spare)
	memory.share = 40 << 10
	for _, record := range records[10_000:] {
		require.NoError(t, s.Add(record))
	}
	require.Less(t, memory.used, 2*memory.share)
	requireDrains(t, s, 1<<20, records)
}

func TestDrainKeepsToItsRoom(t *testing.T) {
	const room = 100 << 10
	s, memory := sorterOf(t, 1<<30, randomRecords(10_000))
	require.Greater(t, memory.used, int64(room))
	require.NoError(t, s.Drain(t.Context(), room, func([]byte) error {
		require.LessOrEqual(t, memory.used, int64(room))
		return nil
	}))
}

func TestTriesEachDirectory(t *testing.T) {
	records := randomRecords(10)
	s, _ := sorterOf(t, 1<<20, records)
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	s.cfg.Dirs = []string{file, t.TempDir()}
	requireDrains(t, s, 0, records)

	s, _ = sorterOf(t, 1<<20, records)
	s.cfg.Dirs = []string{file}
	require.ErrorContains(t, s.Drain(t.Context(), 0, nil), "make room")
}

func TestDrainFails(t *testing.T) {
	stop := errors.New("stop")
	for want, harm := range map[string]func(*Sorter, context.CancelFunc){
		"canceled":  func(_ *Sorter, cancel context.CancelFunc) { cancel() },
		"stop":      func(s *Sorter, _ context.CancelFunc) { s.cfg.Pace = func(context.Context) error { return stop } },
		"make room": func(s *Sorter, _ context.CancelFunc) { require.NoError(t, s.runs.file.Close()) },
		"back from disk": func(s *Sorter, _ context.CancelFunc) {
			_, err := s.runs.file.WriteAt([]byte("damage"), 100)
			require.NoError(t, err)
		},
	} {
		s, _ := sorterOf(t, 100<<10, randomRecords(5000))
		ctx, cancel := context.WithCancel(t.Context())
		harm(s, cancel)
		require.ErrorContains(t, s.Drain(ctx, 1<<20, func([]byte) error { return nil }), want)
		cancel()
	}
}

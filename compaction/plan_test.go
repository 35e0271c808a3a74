package compaction

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	testTarget = 256 << 20
	rowBytes   = 64
	overhead   = 4 << 10
)

func sized(rows ...int64) (files []file) {
	for i, n := range rows {
		files = append(files, file{index: i, rows: n, bytes: overhead + n*rowBytes, sequence: int64(i), rewritten: true})
	}
	return files
}

func repeat(n int, rows int64) []int64 { return slices.Repeat([]int64{rows}, n) }

func TestPlan(t *testing.T) {
	const full = testTarget / rowBytes
	edit := func(files []file, change func(*file)) []file { change(&files[0]); return files }
	fresh := sized(5, 5, 1000)
	fresh[0].rewritten, fresh[1].rewritten = false, false
	for name, c := range map[string]struct {
		effort Effort
		quiet  bool
		files  []file
		want   int
		reason string
	}{
		"a tier is not full":           {Steady, false, sized(repeat(15, 10)...), 0, ""},
		"a tier is full":               {Steady, false, sized(repeat(16, 10)...), 16, smallFiles},
		"a larger file waits":          {Steady, false, sized(append(repeat(16, 10), 160)...), 16, smallFiles},
		"thirds fill a file":           {Steady, false, sized(repeat(3, full/3+1)...), 3, smallFiles},
		"two would become two":         {Steady, false, sized(full*7/10, full*7/10), 0, ""},
		"full files stay":              {Full, true, sized(repeat(20, full*8/10)...), 0, ""},
		"one small file stays":         {Full, true, sized(full, 1), 0, ""},
		"quiet":                        {Steady, true, sized(100, 80, 30), 3, lastPass},
		"a late row in a quiet one":    {Steady, true, sized(100_000, 1), 0, ""},
		"scheduled":                    {Scheduled, false, sized(10, 10, 10, 10, 1000), 4, smallFiles},
		"scheduled, never rewritten":   {Scheduled, false, fresh, 2, smallFiles},
		"full effort":                  {Full, false, sized(100_000, 1), 2, smallFiles},
		"a tenth deleted":              {Scheduled, false, edit(sized(full), func(f *file) { f.deleted = full/10 + 1 }), 1, deletedRows},
		"a third deleted, steady":      {Steady, false, edit(sized(full), func(f *file) { f.deleted = full / 3 }), 0, ""},
		"half deleted, steady":         {Steady, false, edit(sized(full), func(f *file) { f.deleted = full/2 + 1 }), 1, deletedRows},
		"few deleted":                  {Scheduled, false, edit(sized(full), func(f *file) { f.deleted = full / 50 }), 0, ""},
		"few deleted, quiet":           {Steady, true, edit(sized(full), func(f *file) { f.deleted = full / 50 }), 1, deletedRows},
		"one deleted, full effort":     {Full, false, edit(sized(full), func(f *file) { f.deleted = 1 }), 1, deletedRows},
		"many delete files":            {Steady, false, edit(sized(full), func(f *file) { f.deleted, f.deleteFiles = 64, 64 }), 1, deletedRows},
		"unsorted":                     {Scheduled, true, edit(sized(full), func(f *file) { f.unsorted = true }), 0, ""},
		"unsorted, full effort":        {Full, false, edit(sized(full), func(f *file) { f.unsorted = true }), 1, lastPass},
		"files without rows, together": {Steady, false, sized(repeat(16, 0)...), 16, smallFiles},
	} {
		t.Run(name, func(t *testing.T) {
			groups := policy{testTarget, c.effort}.plan(c.files, c.quiet)
			if c.want == 0 {
				require.Empty(t, groups)
				return
			}
			require.Len(t, groups, 1)
			require.Len(t, groups[0].files, c.want)
			require.Equal(t, c.reason, groups[0].reason)
		})
	}
}

func TestARewriteIsBounded(t *testing.T) {
	for _, files := range [][]file{sized(repeat(2*maxFiles+1, 1)...), sized(repeat(100, testTarget/rowBytes/2)...)} {
		var all []file
		for _, g := range (policy{testTarget, Steady}).plan(files, false) {
			var bytes int64
			for _, f := range g.files {
				bytes += f.bytes
			}
			require.Greater(t, len(g.files), 1)
			require.LessOrEqual(t, len(g.files), maxFiles+1)
			require.Less(t, bytes, int64(maxBytes+2*testTarget))
			all = append(all, g.files...)
		}
		require.Equal(t, files, all)
	}
}

// The planner is run against a model of the writer, for a partition's whole life.
func TestRowsAreRewrittenFewTimes(t *testing.T) {
	for _, typical := range []int64{1, 200, 20_000, 1_000_000} {
		random := rand.New(rand.NewPCG(uint64(typical), 1))
		var files []file
		var next int
		var ingested, rewritten int64
		add := func(rows int64) {
			files, next = append(files, file{index: next, rows: rows, bytes: overhead + rows*rowBytes}), next+1
		}
		small := func() []file { return filter(files, func(f file) bool { return f.bytes < testTarget/4*3 }) }
		pass := func(quiet bool) {
			files = small()
			for _, g := range (policy{testTarget, Steady}).plan(files, quiet) {
				var rows int64
				for _, f := range g.files {
					rows += f.rows
				}
				files = filter(files, func(f file) bool { return !slices.Contains(g.files, f) })
				if rewritten += rows; rows%(testTarget/rowBytes) > 0 {
					add(rows % (testTarget / rowBytes))
				}
			}
		}
		for n := range 20_000 {
			rows := 1 + random.Int64N(2*typical)
			add(rows)
			if ingested += rows; n%16 == 15 {
				pass(false)
				require.Less(t, len(files), 100, "checkpoint %d of about %d rows", n, typical)
			}
		}
		pass(true)
		require.LessOrEqual(t, float64(rewritten)/float64(ingested), 4.0, "checkpoints of about %d rows", typical)
		before := rewritten
		pass(true)
		require.Equal(t, before, rewritten, "the last pass is the last")
	}
}

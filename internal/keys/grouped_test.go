package keys

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/record"
	"ingest/internal/testkit"
)

// commitGrouped commits a script in which "1=a+1=b" is one record's rows. Its log travels as a member's does.
func (r *fixture) commitGrouped(script string) Counts {
	r.Helper()
	result := r.result(strings.ReplaceAll(script, "+", " "))
	result.Grouped = true
	for source, ops := range strings.Fields(script) {
		for range strings.Split(ops, "+") {
			result.Sources = append(result.Sources, source)
		}
	}
	batches, logs := r.batches(result, record.Changes{})
	logs[0] = testkit.Must(logs[0].Pack().Unpack(batches[0].Files, r.table.Meta().CurrentSchema(), r.cfg.Key))
	return testkit.Must(r.x.Append(r.Context(), r.table.Committer(), batches, logs))
}

func TestARecordsRowsComeAndGoTogether(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		require.Equal(r, Counts{Replaced: 2}, r.commitGrouped("1=a+1=b+1=c 2=a+2=b 2=c+2=d 3=a+3=b"))
		require.Equal(r, Counts{Replaced: 3, Deleted: 2}, r.commitGrouped("1=d -3"))
		r.has("1=d 2=c 2=d")

		r.commitGrouped("1=?@p+1=x@q+1=x@r -2 4=a+4=b")
		r.has("1=d@p 1=d@q 1=d@r 4=a 4=b")

		r.cfg.Dir = t.TempDir() // so that it is built from the table
		r.restart()
		require.Equal(r, Counts{Replaced: 3}, r.commitGrouped("1=e+1=f"))
		require.Equal(r, Counts{Deleted: 6}, r.commitGrouped("5=a+5=b * 6=a+6=b"))
		r.has("6=a 6=b")
	})
}

func TestARecordsRowsAreDuplicatesTogether(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		r.cfg.Rule = FirstWins
		r.restart()
		require.Equal(r, Counts{Duplicates: 1}, r.commitGrouped("1=a+1=b 1=c+1=d+1=e 2=a+2=b"))
		require.Equal(r, Counts{Duplicates: 1}, r.commitGrouped("2=c+2=d+2=e 3=a+3=b"))
		r.has("1=a 1=b 2=a 2=b 3=a 3=b")
	})
}

package replay

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/checkpoint"
	"ingest/committer"
)

// Letter 1 is replayed before the snapshot that the table is rolled back to, and letter 2 after it.
func TestLettersWaitAgainAfterARollbackThatHalts(t *testing.T) {
	for _, c := range []struct {
		columns string
		log     bool // the table's earlier metadata files are still there
		waiting int64
		want    string
		ids     []int
	}{
		{"[]", true, 1, "replayed=1", []int{0, 1, 2}},
		{allColumns, false, 2, "replayed=1", []int{0, 1, 2}},
		{"[]", false, 2, "may_be_in_table=2", []int{0, 1}},
	} {
		t.Run(fmt.Sprint(c.columns, c.log), func(t *testing.T) {
			r := newFixture(t)
			r.columns = c.columns
			r.send(good(0), fixable(1))
			r.ingest(strict)
			r.replay(lenient)
			r.send(fixable(2))
			r.ingest(strict)
			r.buryOurSnapshots()
			theirs := r.head()
			r.replay(lenient)
			r.catalog.Table(name).RollBack(theirs)
			for entry := range r.meta().PreviousFiles() {
				if !c.log {
					require.NoError(t, os.Remove(strings.TrimPrefix(entry.MetadataFile, "file://")))
				}
			}
			require.ErrorIs(t, r.tryIngest(strict), committer.ErrUnsettled)

			from, _ := committer.Recover(r.meta())
			to := from.Move("pumps", from["pumps"].ID, map[int32]checkpoint.Position{0: {Next: 3, Epoch: checkpoint.NoEpoch}})
			mover := committer.New(r.meta(), committer.Config{Table: r.catalog.Table(name)})
			require.NoError(t, mover.Move(t.Context(), committer.Move{From: from, To: to}))
			r.holds(c.waiting, 0, 1)

			require.Equal(t, c.want, summary(r.replay(lenient)))
			r.holds(int64(3-len(c.ids))*2, c.ids...)

			// A later letter is in no doubt, and its receipt clears no other letter.
			r.send(fixable(3))
			r.ingest(strict)
			require.EqualValues(t, 1, r.replay(lenient).Replayed)
			require.Zero(t, r.replay(lenient).Replayed)
		})
	}
}

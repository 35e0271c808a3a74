package committer

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/testkit"
)

// racingServer checks only what a REST server is sent, and lets another commit in before the first.
type racingServer struct {
	Table
	race func()
}

func (s *racingServer) Commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (table.Metadata, error) {
	if race := s.race; race != nil {
		s.race = nil
		race()
	}
	var sent table.Requirements
	if err := json.Unmarshal(testkit.Must(json.Marshal(reqs)), &sent); err != nil {
		return nil, err
	}
	return s.Table.Commit(ctx, sent, updates)
}

func TestATagMadeDuringExpiryKeepsItsRows(t *testing.T) {
	eachVersion(t, func(r *fixture) {
		old := r.append(0, 2)
		r.append(2, 3)
		server := &racingServer{r.Table.Table, func() { r.Update(tagOn(old)) }}
		testkit.Must(r.through(server).Expire(t.Context(), Retention{Snapshots: 1}))
		tagged := r.Meta().SnapshotByName("audit")
		require.NotNil(r, tagged)
		require.ElementsMatch(r, []int64{0, 1}, r.IDs(table.WithSnapshotID(tagged.SnapshotID)))
		r.append(3, 4)
		r.exact(4)
	})
}

func TestUnreadableRetentionExpiresNothing(t *testing.T) {
	r := newFixture(t, catalog.Definition{Properties: map[string]string{table.MinSnapshotsToKeepKey: "1,000"}})
	r.append(0, 1)
	r.append(1, 2)
	require.Zero(t, testkit.Must(r.committer().Expire(t.Context(), Retention{Snapshots: 1})))
}

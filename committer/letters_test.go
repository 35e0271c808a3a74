package committer

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/catalog"
)

func TestLettersOfAWriterThatDoesNotTrackThemAreAccountedFor(t *testing.T) {
	r := newFixture(t, catalog.Definition{})
	stored := time.Now().UnixMicro()
	r.append(0, 10)
	unaware := r.batch(10, 20)
	unaware.Ranges[0].Letters = 1
	require.NoError(t, r.committer().Append(t.Context(), unaware))
	require.GreaterOrEqual(t, r.offsets()[topic].Letters, stored)
}

package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/iceberg/tableprop"
	"ingest/internal/testkit"
)

func TestEachRESTCommitBearsItsCatalogsStamp(t *testing.T) {
	here := open(t, Config{URI: newFakeREST(t, t.TempDir()).url}).Table("a.orders")
	there := open(t, Config{URI: newFakeREST(t, t.TempDir()).url}).Table("a.orders")
	first := testkit.Must(commitOn(t, here, testkit.Must(here.Create(t.Context(), orders()))))
	commit := testkit.Must(commitOn(t, here, first)).Properties()[tableprop.LastCommitKey]
	require.NotEqual(t, first.Properties()[tableprop.LastCommitKey], commit)
	require.True(t, here.OwnsMetadata(commit))
	require.False(t, there.OwnsMetadata(commit))
}

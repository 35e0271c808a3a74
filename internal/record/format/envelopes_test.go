package format

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARowWithAnEnvelopesFieldNamesIsARow(t *testing.T) {
	for _, row := range []string{
		`{"id":1,"op":"update","source":"crm","before":{"a":1},"after":{"a":2},"actor":"bob"}`,
		`{"id":1,"database":"d","table":"t","type":"backup","data":"x"}`,
	} {
		k := newTable(t, tableWith(t, nil, "mode: upsert, key: id"), valued(row))
		require.Len(t, k.apply(valued(row)), 1)
		require.Empty(t, k.rejects)
	}
}

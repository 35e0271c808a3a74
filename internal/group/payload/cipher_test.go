package payload

import (
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
)

func TestOnlyTheTablesKeysDecrypt(t *testing.T) {
	ctx := t.Context()
	cat, err := catalog.Open(ctx, catalog.Config{Warehouse: t.TempDir()})
	require.NoError(t, err)
	defer cat.Close()
	def := catalog.Definition{Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})}
	own, other := cat.Table("a.own"), cat.Table("a.other")
	meta, err := own.Create(ctx, def)
	require.NoError(t, err)
	otherMeta, err := other.Create(ctx, def)
	require.NoError(t, err)

	first, err := CurrentKey(ctx, own, meta)
	require.NoError(t, err)
	again, err := CurrentKey(ctx, own, meta)
	require.NoError(t, err)
	require.Equal(t, first.id, again.id)
	// A member that started at the same moment has not seen the first key.
	require.NoError(t, own.Delete(ctx, keyPath(meta, "current")))
	second, err := CurrentKey(ctx, own, meta)
	require.NoError(t, err)

	for _, key := range []*Key{first, second} {
		data := key.Encrypt([]byte("a dead letter"))
		packed, err := Keyring{}.Decrypt(ctx, own, meta, data)
		require.NoError(t, err)
		require.Equal(t, "a dead letter", string(packed))
		_, err = Keyring{}.Decrypt(ctx, other, otherMeta, data)
		require.ErrorIs(t, err, errNoKey)
		for _, bad := range [][]byte{nil, data[:keyIDBytes], data[:len(data)-1], packed} {
			_, err = Keyring{}.Decrypt(ctx, own, meta, bad)
			require.ErrorIs(t, err, errNoKey)
		}
	}
}

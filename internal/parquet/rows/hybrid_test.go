package rows

import (
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/stretchr/testify/require"
)

// FuzzHybrid decodes, in pieces of any size, what parquet-go encodes.
func FuzzHybrid(f *testing.F) {
	f.Add([]byte("a run: zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz, and then none"), uint8(6), uint8(4))
	f.Add([]byte("the widest values of all"), uint8(31), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, width, piece uint8) {
		h := hybrid{width: 1 + int(width%32)}
		want, got := make([]uint32, len(data)), make([]uint32, len(data))
		for i, b := range data {
			want[i] = uint32(b) * 0x9e3779b9 >> (32 - h.width)
		}
		var err error
		h.data, err = (&rle.Encoding{BitWidth: h.width}).EncodeInt32(nil, arrow.GetData[int32](arrow.GetBytes(want)))
		require.NoError(t, err)
		for part := range slices.Chunk(got, 1+int(piece)) {
			require.NoError(t, unpackRuns(&h, part))
		}
		require.Equal(t, want, got)
	})
}

func TestTheLastRunNeedsNoPadding(t *testing.T) {
	const eightPacked = 1<<1 | 1
	data, got := []byte{eightPacked, 0x21}, make([]byte, 2)
	require.NoError(t, unpackRuns(&hybrid{data: data, width: 4}, got))
	require.Equal(t, []byte{1, 2}, got)

	_, err := (&rle.Encoding{BitWidth: 4}).DecodeLevels(nil, data)
	require.Error(t, err, "parquet-go's decoder refuses it")
}

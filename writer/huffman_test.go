package writer

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

func TestOurFramesAreZstd(t *testing.T) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	require.NoError(t, err)
	defer decoder.Close()
	for size := range tinyPage {
		got, err := decoder.DecodeAll(appendRawFrame(nil, noise[:size]), nil)
		require.NoError(t, err)
		require.True(t, bytes.Equal(noise[:size], got), "size %d", size)
	}
	for seed := range 100 {
		g := newGenerator(seed)
		src := make([]byte, pick(g, minHuffmanPage, huffmanBlock, huffmanBlock+1, minHuffmanPage+g.IntN(3*huffmanBlock)))
		symbols := 0
		for i := range src {
			if i%100_000 == 0 {
				symbols = pick(g, 1, 2, 16, 200, 256)
			}
			src[i] = byte(g.IntN(symbols))
		}
		got, err := decoder.DecodeAll(appendHuffmanFrame(nil, src), nil)
		require.NoError(t, err)
		require.True(t, bytes.Equal(src, got), "seed %d", seed)
	}
}

func TestMatchesAreSkippedOnlyWhileTheyDoNotPay(t *testing.T) {
	const size = 8 << 10
	random := []byte(hex.EncodeToString(noise[:size/2]))
	repeats := bytes.Repeat(random[:64], size/64)
	for level, wantSkipped := range map[string]int{"1": pagesPerTrial - 1, "3": 0} {
		c, err := codecFor("zstd", level)
		require.NoError(t, err)
		var matches trial
		sc, skipped := new(scratch), 0
		require.NoError(t, matches.compress(sc, c, random))
		for range 3 * pagesPerTrial {
			require.NoError(t, matches.compress(sc, c, repeats))
			if len(sc.compressed) > size/4 {
				skipped++
			}
		}
		require.Equal(t, wantSkipped, skipped)
	}
}

func TestPagesWithoutMatchesReadBack(t *testing.T) {
	r := newRig(t, Config{Schema: schemaOf(iceberg.StringType{}), Properties: iceberg.Properties{"write.parquet.page-row-limit": "200"}})
	var rows []any
	for i := range 1000 {
		rows = append(rows, []any{iceberg.StringLiteral(fmt.Sprintf("%x", noise[i*32:][:32]))})
	}
	r.write(rows...)
	requireRows(t, rows, r.read(r.close()...))
	require.True(t, r.layout.columns[0].plainTrial.useless.Load())
}

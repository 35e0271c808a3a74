package writer

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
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
	f := new(framer)
	for seed := range 200 {
		g := newGenerator(seed)
		// Any matches at all, from one of a kind to every range of every code.
		size, symbols := pick(g, 1, 300, blockSize, blockSize+1, 1+g.IntN(window+2*blockSize)), pick(g, 1, 2, 16, 200, 256)
		gapBits, lengthBits, offsetBits := pick(g, 0, 3, 8, 17), pick(g, 0, 3, 8, 15), pick(g, 0, 3, 19)
		upTo := func(bits int) int { return g.IntN(1 << g.IntN(bits+1)) }
		src, least := []byte{0}, g.IntN(2)
		f.matches = f.matches[:0]
		for len(src) < size {
			for range least + upTo(gapBits) {
				src = append(src, byte(g.IntN(symbols)))
			}
			length, offset := min(4+upTo(lengthBits), maxMatch), min(1+upTo(offsetBits), len(src), window-1)
			f.add(len(src), length, offset)
			for range length {
				src = append(src, src[len(src)-offset])
			}
		}
		if g.IntN(4) == 0 {
			f.matches = f.matches[:g.IntN(len(f.matches)+1)]
		}
		got, err := decoder.DecodeAll(f.appendFrame(nil, src, g.IntN(10) > 0), nil)
		require.NoError(t, err, "seed %d", seed)
		require.True(t, bytes.Equal(src, got), "seed %d", seed)
	}
}

// FuzzFrames holds each matcher, and the frames made of its matches, to the zstd library's decoder.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("https://shop/a/1,https://shop/a/2,,https://shop/b"), uint8(200))
	f.Add(noise[:999], uint8(1))
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	require.NoError(f, err)
	defer decoder.Close()
	f.Fuzz(func(t *testing.T, data []byte, repeats uint8) {
		numbers := append([]byte{0}, bytes.Repeat(data, int(repeats))...) // values start after one byte of levels
		texts := []byte{0}
		for value := range bytes.SplitSeq(numbers, []byte(",")) {
			texts = append(binary.LittleEndian.AppendUint32(texts, uint32(len(value))), value...)
		}
		for _, page := range []struct {
			find matcher
			body []byte
		}{{(*framer).matchIntegers, numbers}, {(*framer).matchPrefixes, texts}} {
			ours := new(framer)
			page.find(ours, page.body, 1)
			got, err := decoder.DecodeAll(ours.appendFrame(nil, page.body, true), nil)
			require.NoError(t, err)
			require.True(t, bytes.Equal(page.body, got))
		}
	})
}

func TestMatchersFindOnlyTrueMatches(t *testing.T) {
	f := new(framer)
	for seed := range 40 {
		g := newGenerator(seed)
		start := g.IntN(20)
		body, find := slices.Clone(noise[:start]), (*framer).matchPrefixes
		switch n := pick(g, 50, 3000, 70_000); seed % 2 {
		case 0:
			find = (*framer).matchIntegers
			for range n {
				body = binary.LittleEndian.AppendUint64(body, g.Uint64()>>g.IntN(65))
			}
		default:
			for i := range n {
				v := fmt.Sprint(strings.Repeat("a/", pick(g, 0, 3, 20)), g.IntN(100))[g.IntN(2):]
				if i%30_000 < 2 {
					v = strings.Repeat("b", pick(g, 2*maxMatch, window))
				}
				body = append(binary.LittleEndian.AppendUint32(body, uint32(len(v))), v...)
			}
		}
		f.matches = f.matches[:0]
		find(f, body, start)
		require.NotEmpty(t, f.matches)
		end := uint32(0)
		for _, m := range f.matches {
			if m.at < end || m.length < 3 || m.length > maxMatch || m.offset == 0 || m.offset >= window ||
				!bytes.Equal(body[m.at:][:m.length], body[m.at-m.offset:][:m.length]) {
				t.Fatalf("seed %d: %+v", seed, m)
			}
			end = m.at + m.length
		}
	}
}

func TestMatchesAreSkippedOnlyWhileTheyDoNotPay(t *testing.T) {
	const size = 8 << 10
	random := []byte(hex.EncodeToString(noise[:size/2]))
	repeats := bytes.Repeat(random[:64], size/64)
	for level, wantSkipped := range map[string]int{"1": pagesPerTrial - 1, "3": 0} {
		c, err := codecFor(map[string]string{"write.parquet.compression-level": level})
		require.NoError(t, err)
		var matches trial
		sc, skipped := new(scratch), 0
		require.NoError(t, matches.compress(sc, c, random, nil, 0))
		for range 3 * pagesPerTrial {
			require.NoError(t, matches.compress(sc, c, repeats, nil, 0))
			if len(sc.compressed) > size/4 {
				skipped++
			}
		}
		require.Equal(t, wantSkipped, skipped)
	}
}

func TestEachMethodIsChosenAndReadsBack(t *testing.T) {
	text, long := iceberg.StringType{}, iceberg.Int64Type{}
	r := newChecked(t, Config{Schema: schemaOf(text, long, iceberg.Int32Type{}, long), Properties: iceberg.Properties{"write.parquet.page-row-limit": "1000"}})
	g := newGenerator(1)
	var rows []any
	for i := range 3000 {
		rows = append(rows, []any{
			iceberg.StringLiteral(fmt.Sprintf("%d%x", i, noise[g.IntN(4)*40:][:40])),
			iceberg.Int64Literal(1.7e15 + i*1000 + g.IntN(1000)),
			iceberg.Int32Literal(g.Uint32() & 0x3f3f3f3f),
			iceberg.Int64Literal(g.Uint64()),
		})
	}
	r.write(rows...)
	requireRows(t, rows, r.read(r.close()...))
	for i, want := range []method{fullSearch, typedMatches, huffmanOnly, rawBlocks} {
		require.EqualValues(t, want, r.layout.columns[i].plainTrial.method.Load(), "column %d", i)
	}
}

func TestASmallPageDoesNotChooseForLargeOnes(t *testing.T) {
	c, err := codecFor(nil)
	require.NoError(t, err)
	var matches trial
	sc := new(scratch)
	require.NoError(t, matches.compress(sc, c, []byte(hex.EncodeToString(noise[:minTrialPage])), nil, 0))
	large := bytes.Repeat([]byte(hex.EncodeToString(noise[:32])), 1000)
	require.NoError(t, matches.compress(sc, c, large, nil, 0))
	require.Less(t, len(sc.compressed), len(large)/10)
}

func TestABusyPartitionKeepsItsDictionaryAmongMany(t *testing.T) {
	spec := iceberg.NewPartitionSpec(iceberg.PartitionField{SourceIDs: []int{1}, FieldID: 1000, Name: "p", Transform: iceberg.IdentityTransform{}})
	r := newChecked(t, Config{Schema: schemaOf(iceberg.Int32Type{}, iceberg.Int64Type{}), Spec: spec, Memory: NewBudget(64 << 20).Account()})
	const rows, late = 100_000, 15
	g := newGenerator(1)
	var batch []any
	for i := range rows {
		batch = append(batch, []any{iceberg.Int32Literal(min(i, late)), iceberg.Int64Literal(hashNumber(g.Uint64N(20_000)))})
	}
	r.write(batch...)
	var size int64
	for _, f := range r.close() {
		size += f.FileSizeBytes()
	}
	require.Less(t, size, int64(5*rows), "PLAIN takes 8 bytes a row")
}

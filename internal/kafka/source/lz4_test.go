package source

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
)

func frame(t testing.TB, plain []byte, options ...lz4.Option) []byte {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	err := w.Apply(options...)
	_, writeErr := w.Write(plain)
	if err := errors.Join(err, writeErr, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func text(random *rand.Rand, size int) (out []byte) {
	noise := random.IntN(4) == 0 // makes blocks that are stored as they are
	for len(out) < size {
		if noise {
			out = append(out, byte(random.Uint32()))
		} else {
			out = fmt.Appendf(out, `{"id":%d,"kind":"page_view"}`, random.IntN(100_000))
		}
	}
	return out
}

func newTestDecompressor(t testing.TB) decompressor {
	d, err := newDecompressor(newFetchMemory(&fetchPools{}))
	if err != nil {
		t.Fatal(err)
	}
	return d.usual.(decompressor)
}

func TestLZ4AgreesWithTheStreamReader(t *testing.T) {
	d := newTestDecompressor(t)
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		plain := text(random, 1+random.IntN(200_000))
		src := frame(t, plain, lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(seed&1 == 0), lz4.BlockChecksumOption(seed&2 == 0),
			lz4.SizeOption(uint64(len(plain))*(seed>>2&1)))

		dst := make([]byte, len(plain))
		if n, ok := readLZ4Frame(dst, src); !ok || !bytes.Equal(dst[:n], plain) {
			t.Fatalf("seed %d: read %d of %d bytes, %v", seed, n, len(plain), ok)
		}
		if _, ok := readLZ4Frame(dst[:random.IntN(len(plain))], src); ok {
			t.Fatalf("seed %d: it fits a buffer that is too short", seed)
		}
		for _, bad := range [][]byte{src[:random.IntN(len(src))], bytes.Repeat(src, 2)} {
			if _, ok := readLZ4Frame(make([]byte, 2*len(plain)), bad); ok {
				t.Fatalf("seed %d: %d bytes were taken for a frame of %d", seed, len(bad), len(src))
			}
		}
		fast, err := d.Decompress(src, kgo.CodecLz4)
		twin, twinErr := d.general.Decompress(src, kgo.CodecLz4)
		if err != nil || twinErr != nil || !bytes.Equal(fast, twin) {
			t.Fatalf("seed %d: %v, %v, or the results differ", seed, err, twinErr)
		}
	}
}

// The library also checks checksums, which a Kafka batch's own makes needless. So it may refuse a frame that we read.
func FuzzLZ4(f *testing.F) {
	plain := text(rand.New(rand.NewPCG(1, 0)), 300)
	f.Add(frame(f, plain))
	f.Add(frame(f, plain, lz4.ChecksumOption(false)))
	f.Add(frame(f, plain, lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(len(plain)))))
	f.Fuzz(func(t *testing.T, src []byte) {
		got := make([]byte, 4096)
		n, ok := readLZ4Frame(got, src)
		if want, err := io.ReadAll(lz4.NewReader(bytes.NewReader(src))); ok && err == nil && !bytes.Equal(got[:n], want) {
			t.Fatalf("read %q, and the library %q", got[:n], want)
		}
	})
}

func TestBatchPastTheLimitIsRefused(t *testing.T) {
	d := boundedDecompressor{newTestDecompressor(t), new(fetchGauge)}
	if _, err := d.Decompress(frame(t, make([]byte, maxBatchBytes+1)), kgo.CodecLz4); !errors.Is(err, kgo.ErrMaxDecompress) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkLZ4(b *testing.B) {
	plain := text(rand.New(rand.NewPCG(1, 0)), 256<<10)
	src, d := frame(b, plain), newTestDecompressor(b)
	d.memory.inflation.Store(int64(16*len(plain)/len(src) + 1))
	for name, d2 := range map[string]kgo.Decompressor{"direct": d, "franz-go": d.general} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(plain)))
			for b.Loop() {
				out, err := d2.Decompress(src, kgo.CodecLz4)
				if err != nil {
					b.Fatal(err)
				}
				d.memory.PutDecompressBytes(out)
			}
		})
	}
}

func TestAGuessFarTooLargeIsNotKept(t *testing.T) {
	d := newTestDecompressor(t)
	d.memory.inflation.Store(250 * 16)
	plain := text(rand.New(rand.NewPCG(1, 0)), 100_000)
	out, err := d.Decompress(frame(t, plain), kgo.CodecLz4)
	if err != nil || !bytes.Equal(out, plain) || cap(out) > 2*len(plain) {
		t.Errorf("%d bytes in a buffer of %d, %v", len(out), cap(out), err)
	}
}

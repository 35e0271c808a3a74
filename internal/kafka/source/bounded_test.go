package source

import (
	"bytes"
	"errors"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestLargeBatchesArriveWholeAndOnePerFetch(t *testing.T) {
	record := kmsg.Record{Key: []byte("key"), Value: make([]byte, 1000), Headers: []kmsg.Header{{Key: "a"}, {Key: "b", Value: []byte("c")}}}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	plain := bytes.Repeat(record.AppendTo(nil), maxFetchBytes/1000)
	if got, want := structBytes(plain), maxFetchBytes/1000*(recordOverhead+2*headerOverhead); got != want {
		t.Errorf("the records' structs take %d bytes, want %d", got, want)
	}
	packed := map[kgo.CompressionCodecType][][]byte{kgo.CodecSnappy: {s2.EncodeSnappy(nil, plain)}}
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		compressor, err := kgo.DefaultCompressor(codec)
		if err != nil {
			t.Fatal(err)
		}
		src, id := compressor.Compress(new(bytes.Buffer), plain)
		packed[id] = append(packed[id], src)
	}
	d, err := newDecompressor(newFetchMemory(&fetchPools{}))
	if err != nil {
		t.Fatal(err)
	}
	for codec, forms := range packed {
		for _, src := range forms {
			d.fetch.OnBrokerRead(kgo.BrokerMetadata{}, kmsg.Fetch.Int16(), 0, 0, 0, nil)
			if out, err := d.Decompress(src, codec); err != nil || !bytes.Equal(out, plain) {
				t.Errorf("codec %d: %d of %d bytes, %v", codec, len(out), len(plain), err)
			}
			if _, err := d.Decompress(src, codec); !errors.Is(err, errFetchFull) {
				t.Errorf("codec %d: the fetch's second batch gave %v", codec, err)
			}
		}
	}
}

package source

import "github.com/twmb/franz-go/pkg/kgo"

// decompressor reads the usual LZ4 frames straight into the batch's buffer.
// franz-go's goes through a stream reader, which copies each block and checks a
// hash that the batch's CRC makes needless; it still gets all other cases.
type decompressor struct {
	memory  *fetchMemory
	general kgo.Decompressor
}

func newDecompressor(memory *fetchMemory) (boundedDecompressor, error) {
	// Only a client gives out a decompressor with a limit. This one never connects.
	client, err := kgo.NewClient(kgo.WithPools(memory), kgo.MaxDecompressBatchBytes(usualBatchBytes))
	if err != nil {
		return boundedDecompressor{}, err
	}
	defer client.Close()
	return boundedDecompressor{decompressor{memory, decompressorOf(client)}, &memory.fetchGauge}, nil
}

func decompressorOf(client *kgo.Client) kgo.Decompressor {
	return client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
}

func (d decompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	out, err := d.inflate(src, codec)
	// One batch that compressed very well makes the guesses for the next ones far too large.
	if err == nil && codec != kgo.CodecNone && cap(out) > 2*len(out)+4096 {
		defer d.memory.PutDecompressBytes(out)
		return append(d.memory.pools.bytes.Get(len(out)), out...), nil
	}
	return out, err
}

func (d decompressor) inflate(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if codec == kgo.CodecLz4 {
		buffer := d.memory.GetDecompressBytes(src, codec)
		if n, ok := readLZ4Frame(buffer[:cap(buffer)], src); ok {
			return buffer[:n], nil
		}
		d.memory.PutDecompressBytes(buffer)
	}
	return d.general.Decompress(src, codec)
}

package format

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/record"
	"ingest/internal/record/decode"
)

// BenchmarkReshaping takes a chunk of small nested records from bytes to rows, as a stream does.
func BenchmarkReshaping(b *testing.B) {
	for _, format := range []string{"json", "avro", "protobuf"} {
		settings, encode := secretEncoder(b, format, "", false)
		var records []*record.Record
		r, words := rand.New(rand.NewPCG(1, 1)), 0
		for range 2000 {
			records = append(records, &record.Record{Value: encode(rowWith(content).generate(r, &words).(fields))})
		}
		for _, shape := range []string{"evolve: true", "unwrap: [data]", "unnest: data.items", "keep: [id, data.total]", "drop: [data.who]"} {
			b.Run(format+" "+shape, func(b *testing.B) {
				f, err := New(tableWith(b, nil, settings+", "+shape))
				require.NoError(b, err)
				schema, err := f.Infer(b.Context(), nil, decode.Options{}, records)
				require.NoError(b, err)
				d, err := f.NewDecoder(withModeColumns(schema, f.cfg), decode.Options{})
				require.NoError(b, err)
				for b.Loop() {
					parts, err := f.Portions(b.Context(), records)
					require.NoError(b, err)
					changes, err := d.Decode(b.Context(), parts[0])
					require.NoError(b, err)
					changes.Release()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(records)), "ns/record")
			})
		}
	}
}

package avro

import (
	stdjson "encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	reference "github.com/twmb/avro"

	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

var orderSchema = recordType("Order",
	"order_id", "long", "session", "string", "placed_at", logical("long", "timestamp-millis"),
	"status", `{"type":"enum","name":"Status","symbols":["placed","paid","shipped"]}`,
	"total", "double", "gift", "boolean", "coupon", nullable(`"string"`), "page", "string", "agent", "string",
	"customer", recordType("Customer", "id", "long", "city", "string", "tier", "long"),
	"lines", arrayOf(recordType("Line", "sku", "string", "count", "long", "price", "double")), "tags", arrayOf(`"string"`))

// order has the fields of the JSON decoder's benchmark.
func order(g *rand.Rand) map[string]any {
	pick := func(from ...any) any { return from[g.IntN(len(from))] }
	return object{
		"order_id": g.Int64N(1e12), "session": fmt.Sprintf("%016x%016x", g.Uint64(), g.Uint64()),
		"placed_at": time.UnixMilli(1.9e12 + g.Int64N(1e9)).UTC(), "status": pick("placed", "paid", "shipped"),
		"total": float64(g.IntN(50000)) / 100, "gift": pick(true, false), "coupon": pick(nil, "SPRING"),
		"page":     fmt.Sprintf("/shop/garden/tools/%d?campaign=newsletter;position=%d", g.IntN(1e6), g.IntN(20)),
		"agent":    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0",
		"customer": object{"id": g.IntN(1e7), "city": pick("Lyon", "Malmö", "Porto"), "tier": g.IntN(4)},
		"lines": []any{
			object{"sku": fmt.Sprint("A-", g.IntN(1e5)), "count": g.IntN(9), "price": float64(g.IntN(9000)) / 100},
			object{"sku": fmt.Sprint("B-", g.IntN(1e5)), "count": 1, "price": 9.5},
		},
		"tags": []any{"web", "returning"},
	}
}

// BenchmarkDecode fills one table from the same events in Avro and in JSON.
func BenchmarkDecode(b *testing.B) {
	g, encoder := rand.New(rand.NewPCG(5, 5)), reference.MustParse(orderSchema)
	writer, err := Compile(orderSchema)
	require.NoError(b, err)
	var asAvro, asJSON []decode.Input
	for range 2000 {
		event := order(g)
		payload, err := encoder.Encode(event)
		require.NoError(b, err)
		text, err := stdjson.Marshal(event)
		require.NoError(b, err)
		asAvro, asJSON = append(asAvro, inputOf(writer, payload)), append(asJSON, inputOf(nil, text))
	}
	table := run(b, nil, evolving, encoded(b, orderSchema, order(g))).schema
	avroDecoder, err := decode.NewTyped(table, evolving)
	require.NoError(b, err)
	jsonDecoder, err := json.New(table, evolving)
	require.NoError(b, err)

	measure := func(name string, batch func() record.Changes) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				result := batch()
				require.Empty(b, result.Rejects)
				result.Rows.Release()
			}
			b.ReportMetric(float64(b.N*len(asAvro))/b.Elapsed().Seconds(), "records/s")
		})
	}
	measure("avro", func() record.Changes { return avroDecoder.Decode(&decode.Batch{Inputs: asAvro}) })
	measure("json", func() record.Changes { return jsonDecoder.Decode(&decode.Batch{Inputs: asJSON}) })
}

package protobuf

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"ingest/internal/record/decode"
	"ingest/internal/record/json"
)

const orders = proto3 + `import "google/protobuf/timestamp.proto";
message Order {
	int64 order_id = 1; string session = 2; google.protobuf.Timestamp placed_at = 3; string status = 4; double total = 5; bool gift = 6;
	optional string coupon = 7; string page = 8; string agent = 9; Customer customer = 10; repeated Line lines = 11; repeated string tags = 12;
}
message Customer { int64 id = 1; string city = 2; int64 tier = 3; }
message Line { string sku = 1; int64 count = 2; double price = 3; }`

// BenchmarkDecode reads the same events as JSON and as Protobuf, into the same
// table, in turns. The rates are those of the median batch.
func BenchmarkDecode(b *testing.B) {
	s, g := compile(b, orders), rand.New(rand.NewPCG(5, 5))
	pick := func(choices ...string) string { return choices[g.IntN(len(choices))] }
	var texts, payloads [][]byte
	for range 1000 {
		text := fmt.Appendf(nil, `{"order_id":%d,"session":"%016x%016x","placed_at":"%s","status":"%s","total":%.2f,"gift":%s,"coupon":%s,`+
			`"page":"/shop/garden/tools/%d?campaign=newsletter&position=%d","agent":"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0",`+
			`"customer":{"id":%d,"city":"%s","tier":%d},"lines":[{"sku":"A-%d","count":%d,"price":%.2f},{"sku":"B-%d","count":1,"price":9.5}],"tags":["web","returning"]}`,
			g.Int64N(1e12), g.Uint64(), g.Uint64(), time.UnixMilli(1.9e12+g.Int64N(1e9)).UTC().Format(time.RFC3339Nano), pick("placed", "paid", "shipped"),
			g.Float64()*500, pick("true", "false"), pick("null", `"SPRING"`), g.IntN(1e6), g.IntN(20), g.IntN(1e7), pick("Lyon", "Malmö", "Porto"), g.IntN(4),
			g.IntN(1e5), g.IntN(9), g.Float64()*90, g.IntN(1e5))
		m := dynamicpb.NewMessage(s.descriptor)
		require.NoError(b, protojson.Unmarshal(text, m))
		payload, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
		require.NoError(b, err)
		texts, payloads = append(texts, text), append(payloads, payload)
	}
	schema, _ := settle(b, s.writer, nil, payloads...)
	plain, err := json.New(schema, decode.Options{})
	require.NoError(b, err)
	typed, err := decode.NewTyped(schema, decode.Options{})
	require.NoError(b, err)
	asJSON, asProtobuf := batchOf(nil, recordsOf(texts)), batchOf(s.writer, recordsOf(payloads))
	var jsonTimes, protobufTimes []time.Duration
	for b.Loop() {
		start := time.Now()
		first := plain.Decode(asJSON)
		middle := time.Now()
		second := typed.Decode(asProtobuf)
		jsonTimes, protobufTimes = append(jsonTimes, middle.Sub(start)), append(protobufTimes, time.Since(middle))
		require.Empty(b, append(first.Rejects, second.Rejects...))
		first.Rows.Release()
		second.Rows.Release()
	}
	rate := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(len(texts)) / times[len(times)/2].Seconds()
	}
	b.ReportMetric(rate(jsonTimes), "json-records/s")
	b.ReportMetric(rate(protobufTimes), "protobuf-records/s")
	b.ReportMetric(rate(protobufTimes)/rate(jsonTimes), "ratio")
}

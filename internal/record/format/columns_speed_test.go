package format

import (
	stdjson "encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/bufbuild/protocompile"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

const eventSchemas = "../../../e2e/bench/tool/"

var eventFormats = map[string]string{
	config.JSON:     "format: json",
	config.Avro:     "format: avro, schema_file: " + eventSchemas + "event.avsc",
	config.Protobuf: "format: protobuf, message: Event, schema_file: " + eventSchemas + "event.proto",
}

// eventChunk returns a chunk of records like those of the end-to-end benchmark.
func eventChunk(b *testing.B, format string) (records []*record.Record) {
	text, err := os.ReadFile(eventSchemas + "event.avsc")
	require.NoError(b, err)
	files, err := (&protocompile.Compiler{
		Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: []string{eventSchemas}}),
	}).Compile(b.Context(), "event.proto")
	require.NoError(b, err)
	schema, r := avro.MustParse(string(text)), rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	for id := range 2000 {
		at, item := time.UnixMilli(1.77e12+int64(id)).UTC(), fmt.Sprintf(`{"sku":"SKU-%d","quantity":2,"price":12.99}`, 100000+r.IntN(50000))
		value := fmt.Appendf(nil, `{"id":%d,"time":%q,"trace":"%016x%016x","kind":%q,"region":"region-%d","store":%d,`+
			`"customer":{"id":%d,"session":"%016x","country":%q,"city":%q,"member":%t},"device":{"platform":%q,"browser":%q,"ip":"10.%d.%d.%d"},`+
			`"url":"https://shop.example.com/garden/kettle-%d","query":%s,"latency_ms":%d,"total":%.2f,"items":[%s],"tags":["steel","kids"]}`,
			1e6+id, at.Format("2006-01-02T15:04:05.000Z"), r.Uint64(), r.Uint64(), pick("page_view", "page_view", "search", "click", "purchase"),
			r.IntN(24), r.IntN(3000), r.IntN(2e6), r.Uint64(), pick("US", "DE", "JP"), pick("New York", "München", "London", "Paris", "東京"),
			r.IntN(4) == 0, pick("android", "ios", "windows"), pick("Chrome", "Safari", "Edge"), r.IntN(256), r.IntN(256), r.IntN(256),
			r.IntN(50000), pick("null", "null", "null", `"lamp \"desk\""`), r.IntN(805), r.Float64()*300,
			pick("", item, item+","+item, item+","+item+","+item))
		switch format {
		case config.Avro:
			var event map[string]any
			require.NoError(b, stdjson.Unmarshal(value, &event))
			event["time"] = at
			value, err = schema.AppendEncode(nil, event)
		case config.Protobuf:
			event := dynamicpb.NewMessage(files[0].Messages().Get(0))
			require.NoError(b, protojson.Unmarshal(value, event))
			value, err = proto.MarshalOptions{Deterministic: true}.Marshal(event)
		}
		require.NoError(b, err)
		records = append(records, &record.Record{Topic: "t", Value: value})
	}
	return records
}

func benchmarkFormat(b *testing.B, entry string) *Format {
	cfg, err := config.Parse("", []byte("kafka: {brokers: [x:1]}\ntables: [{topics: [t], "+entry+"}]"), os.LookupEnv)
	require.NoError(b, err)
	f, err := New(cfg.Tables[0])
	require.NoError(b, err)
	return f
}

// benchmarkTables reports the CPU time that some tables together take for each record of a chunk, from Select to their rows.
func benchmarkTables(b *testing.B, records []*record.Record, tables ...*Format) {
	var decoders []record.Decoder
	for _, f := range tables {
		opts := decode.Options{Evolve: true, FormatVersion: 2}
		schema, err := f.Infer(b.Context(), nil, opts, records)
		require.NoError(b, err)
		d, err := f.NewDecoder(schema, opts)
		require.NoError(b, err)
		decoders = append(decoders, d)
	}
	var chosen []*record.Record
	start, rows := cpuTime(b), 0
	for b.Loop() {
		var memo *record.Memo
		if len(tables) > 1 {
			memo = new(record.Memo)
		}
		for k, f := range tables {
			indexes, all, _ := f.Select(b.Context(), records, memo)
			if chosen = chosen[:0]; all {
				chosen = append(chosen, records...)
				indexes = nil
			}
			for _, i := range indexes {
				chosen = append(chosen, records[i])
			}
			result, err := Selected(decoders[k], chosen, slices.Values([]*record.Memo{memo})).Decode(b.Context(), chosen)
			if err != nil || result.Needs != nil || result.Rejects != nil {
				b.Fatal(err, result.Needs, result.Rejects)
			}
			rows += result.Len()
			result.Release()
		}
	}
	b.ReportMetric(float64(cpuTime(b)-start)/float64(b.N*len(records)), "cpu-ns/record")
	b.ReportMetric(float64(rows)/float64(b.N*len(records)), "rows/record")
}

func cpuTime(b *testing.B) int64 {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func BenchmarkColumns(b *testing.B) {
	const shaped = `where: "latency_ms < 800 AND kind <> 'heartbeat'", columns: {gross: total * 1.25, country: lower(customer.country), ` +
		`client: "device.platform || '/' || device.browser", speed: "CASE WHEN latency_ms < 100 THEN 'fast' ELSE 'slow' END", ` +
		`term: "coalesce(query, 'none')"}`
	for format, settings := range eventFormats {
		records := eventChunk(b, format)
		b.Run(format+"/plain", func(b *testing.B) { benchmarkTables(b, records, benchmarkFormat(b, "name: a.b, "+settings)) })
		b.Run(format+"/shaped", func(b *testing.B) {
			benchmarkTables(b, records, benchmarkFormat(b, "name: a.b, "+settings+", "+shaped))
		})
	}
}

func BenchmarkTwentyTables(b *testing.B) {
	for format, settings := range eventFormats {
		records, ways := eventChunk(b, format), map[string][]*Format{}
		router := benchmarkFormat(b, "name: 'a.t{route}', route: store % 20, "+settings)
		for n := range 20 {
			cfg, err := router.cfg.ForRoute(fmt.Sprint(n))
			require.NoError(b, err)
			ways["route"] = append(ways["route"], router.ForRoute(cfg))
			regions := fmt.Sprintf("{region: [region-%d, region-%d]}", n, n+20)
			for way, where := range map[string]string{"sql": fmt.Sprintf("store %% 20 = %d", n), "mapping": regions} {
				ways[way] = append(ways[way], benchmarkFormat(b, "name: a.b, "+settings+", where: "+where))
			}
		}
		for way, tables := range ways {
			b.Run(format+"/"+way, func(b *testing.B) { benchmarkTables(b, records, tables...) })
		}
	}
}

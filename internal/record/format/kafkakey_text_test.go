package format

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"ingest/internal/config"
	"ingest/internal/record"
)

func requireKey(t *testing.T, cfg config.Table, key, want string) {
	t.Helper()
	got := outcomes(t, cfg, &record.Record{Key: []byte(key), Value: []byte(plainJSON)})
	require.Equal(t, []string{`{"id":7,"_kafka_key":` + want + `}`}, got, key)
}

func TestFramedBytesHaveNoLength(t *testing.T) {
	r := seeded(t)
	r.SeedSchema("bytes", 1, 4, sr.Schema{Schema: `"bytes"`})
	r.SeedSchema("decimal", 1, 5, sr.Schema{Schema: `{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`})
	r.SeedSchema("optional", 1, 6, sr.Schema{Schema: `["null","bytes"]`})
	cfg := tableWith(t, r, "key_format: avro")
	requireKey(t, cfg, "\x00\x00\x00\x00\x04hello", `"aGVsbG8="`)
	requireKey(t, cfg, "\x00\x00\x00\x00\x04", `""`)
	requireKey(t, cfg, "\x00\x00\x00\x00\x05\x01\x00", `"2.56"`)
	requireKey(t, cfg, "\x00\x00\x00\x00\x06\x02\x0ahello", `"aGVsbG8="`)
	requireKey(t, tableWith(t, nil, "key_format: avro, key_schema_file: "+fileWith(t, "k.avsc", `"bytes"`)), "\x0ahello", `"aGVsbG8="`)
}

func TestKeysLoseConnectsWrapper(t *testing.T) {
	cfg := tableWith(t, nil, "key_format: json")
	const decimal = `{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}`
	for _, c := range [][3]string{
		{`{"type":"struct","fields":[{"type":"int32","field":"id"}]}`, `{ "id": 7 }`, `"{\"id\":7}"`},
		{`{"type":"string","optional":false}`, `"pump-1"`, `"pump-1"`},
		{`{"type":"int64"}`, `9007199254740993`, `"9007199254740993"`},
		{`{"type":"string","optional":true}`, `null`, `null`},
		{decimal, `"AQA="`, `"2.56"`},
		{`null`, `"pump-1"`, `"pump-1"`},
	} {
		requireKey(t, cfg, `{"schema": `+c[0]+`, "payload": `+c[1]+`}`, c[2])
		requireKey(t, cfg, `{"payload": `+c[1]+`, "schema": `+c[0]+`}`, c[2])
	}
	for _, key := range []string{
		`{"schema":"public","payload":1}`, `{"schema":{},"payload":1}`, `{"schema":{"type":"table"},"payload":1}`,
		`{"schema":null,"payload":1,"id":2}`, `{"schema":null,"table":1}`,
	} {
		requireKey(t, cfg, key, strconv.Quote(key))
	}
}

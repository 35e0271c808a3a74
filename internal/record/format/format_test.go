package format

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"ingest/internal/config"
	"ingest/internal/iceberg/scan"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

const (
	avroPump  = `{"type":"record","name":"Pump","fields":[{"name":"id","type":"long"}]}`
	protoPump = `syntax = "proto3"; message Pump { int64 id = 1; }`

	// The same record under the schemas that seeded registers.
	framedAvro  = "\x00\x00\x00\x00\x01\x0e"
	framedProto = "\x00\x00\x00\x00\x02\x00\x08\x07"
	framedJSON  = "\x00\x00\x00\x00\x03" + plainJSON
	plainJSON   = `{"id":7}`
)

func seeded(t *testing.T) *srfake.Registry {
	r := srfake.New()
	t.Cleanup(r.Close)
	r.SeedSchema("avro", 1, 1, sr.Schema{Schema: avroPump})
	r.SeedSchema("proto", 1, 2, sr.Schema{Schema: protoPump, Type: sr.TypeProtobuf})
	r.SeedSchema("json", 1, 3, sr.Schema{Schema: `{"type":"object"}`, Type: sr.TypeJSON})
	return r
}

func tableWith(t testing.TB, r *srfake.Registry, settings string) config.Table {
	t.Helper()
	text := "kafka: {brokers: [x:1]}\ntables: [{name: a.b, topics: [t], " + settings + "}]\n"
	if r != nil {
		text += "schema_registry: {url: '" + r.URL() + "'}"
	}
	cfg, err := config.Parse("", []byte(text), func(string) (string, bool) { return "", false })
	require.NoError(t, err)
	return cfg.Tables[0]
}

func fileWith(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func valued(value string) *record.Record { return &record.Record{Value: []byte(value)} }

// outcomes gives each record's row in a new table as JSON, or its reason and message.
func outcomes(t *testing.T, cfg config.Table, records ...*record.Record) (out []string) {
	t.Helper()
	f, err := New(cfg)
	require.NoError(t, err)
	opts := decode.Options{Evolve: true, FormatVersion: 2}
	schema, err := f.Infer(t.Context(), nil, opts, records)
	require.NoError(t, err)
	if cfg.KeyFormat != config.Raw {
		key, _ := KafkaField(cfg, "key")
		schema, _ = decode.Extend(schema, 0, []iceberg.NestedField{key})
	}
	d, err := f.NewDecoder(schema, opts)
	require.NoError(t, err)
	result, err := d.Decode(t.Context(), records)
	require.NoError(t, err)
	require.Nil(t, result.Needs)
	var text strings.Builder
	if result.Rows != nil {
		defer result.Rows.Release()
		require.NoError(t, scan.WriteJSON(&text, schema, func(yield func(arrow.RecordBatch, error) bool) { yield(result.Rows, nil) }))
	}
	for rows, rejects := text.String(), result.Rejects; len(rows)+len(rejects) > 0; {
		var next string
		if len(rejects) > 0 && rejects[0].Index == len(out) {
			next, rejects = rejects[0].Reason+": "+rejects[0].Message, rejects[1:]
		} else {
			next, rows, _ = strings.Cut(rows, "\n")
		}
		out = append(out, next)
	}
	require.Len(t, out, len(records))
	return out
}

func TestEachFormatNamesTheOthers(t *testing.T) {
	r := seeded(t)
	const row, unset = `^\{"id":7\}$`, "^wrong_format: .*registry-framed.* set `format`"
	set := func(format string) string { return "^wrong_format: .*set `format: " + format + "`" }
	bare, gzip := "^wrong_format: .*`schema_file`", "^wrong_format: .*gzip"
	values := []string{framedAvro, framedProto, framedJSON, plainJSON, "\x0e", "\x08\x07", "\x1f\x8b\x08\x00"}
	for _, c := range []struct {
		cfg  config.Table
		want []string
	}{
		{tableWith(t, r, "format: avro"), []string{row, set("protobuf"), set("json"), set("json"), bare, bare, gzip}},
		{tableWith(t, r, "format: protobuf"), []string{set("avro"), row, set("json"), set("json"), bare, bare, gzip}},
		{tableWith(t, r, "format: json"), []string{set("avro"), set("protobuf"), row, row, bare, bare, gzip}},
		{tableWith(t, nil, "format: json"), []string{unset, unset, row, row, bare, bare, gzip}},
		{
			tableWith(t, nil, "format: avro, schema_file: "+fileWith(t, "p.avsc", avroPump)),
			[]string{unset, unset, set("json"), set("json"), row, "^malformed: ", gzip},
		},
		{
			tableWith(t, nil, "format: protobuf, message: Pump, schema_file: "+fileWith(t, "p.proto", protoPump)),
			[]string{unset, unset, set("json"), set("json"), "^malformed: ", row, gzip},
		},
	} {
		for i, value := range values {
			require.Regexp(t, c.want[i], outcomes(t, c.cfg, valued(value))[0], "%s %s: %q", c.cfg.Format, c.cfg.SchemaFile, value)
		}
		require.Regexp(t, "^tombstone: ", outcomes(t, c.cfg, &record.Record{})[0])
	}
}

func TestReferencesAndGUIDs(t *testing.T) {
	r := seeded(t)
	refer := func(names ...string) (references []sr.SchemaReference) {
		for _, name := range names {
			references = append(references, sr.SchemaReference{Name: name, Subject: "shared/" + name, Version: 1})
		}
		return references
	}
	client, err := sr.NewClient(sr.URLs(r.URL()))
	require.NoError(t, err)
	register := func(name string, schema sr.Schema) sr.SubjectSchema {
		registered, err := client.CreateSchema(t.Context(), "shared/"+name, schema)
		require.NoError(t, err)
		return registered
	}
	avroOf := func(name, fields string) string {
		return `{"type":"record","name":"` + name + `","fields":[` + fields + `]}`
	}
	register("u.Unit", sr.Schema{Schema: avroOf("u.Unit", `{"name":"n","type":"int"}`)})
	register("unit.proto", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Unit { int32 n = 1; }`})
	for _, side := range []string{"In", "Out"} {
		register(side, sr.Schema{Schema: avroOf(side, `{"name":"unit","type":"u.Unit"}`), References: refer("u.Unit")})
		register(side+".proto", sr.Schema{
			Type: sr.TypeProtobuf, References: refer("unit.proto"),
			Schema: `syntax = "proto3"; import "unit.proto"; message ` + side + ` { Unit unit = 1; }`,
		})
	}
	for format, c := range map[string]struct {
		schema           sr.Schema
		indexes, payload string
	}{
		"avro": {sr.Schema{Schema: avroOf("Flow", `{"name":"a","type":"In"},{"name":"b","type":"Out"}`), References: refer("In", "Out")}, "", "\x02\x04"},
		"protobuf": {sr.Schema{
			Type: sr.TypeProtobuf, References: refer("In.proto", "Out.proto"),
			Schema: `syntax = "proto3"; import "In.proto"; import "Out.proto"; message Other {} message Flow { In a = 1; Out b = 2; }`,
		}, "\x02\x02", "\x0a\x04\x0a\x02\x08\x01\x12\x04\x0a\x02\x08\x02"},
	} {
		registered := register(format, c.schema)
		guid := uuid.MustParse(registered.GUID)
		inHeader := valued(c.payload)
		inHeader.Headers = []record.Header{{Key: "__value_schema_id", Value: fmt.Appendf(nil, "\x01%s%s", guid[:], c.indexes)}}
		const row = `{"a":{"unit":{"n":1}},"b":{"unit":{"n":2}}}`
		require.Equal(t, []string{row, row},
			outcomes(t, tableWith(t, r, "format: "+format), valued(fmt.Sprintf("\x00\x00\x00\x00%c%s%s", registered.ID, c.indexes, c.payload)), inHeader))
		require.Contains(t, outcomes(t, tableWith(t, r, "format: json"), inHeader)[0], "set `format: "+format)
		require.Contains(t, outcomes(t, tableWith(t, nil, "format: json"), inHeader)[0], "in a header")
	}
}

func TestBadSchemas(t *testing.T) {
	r := seeded(t)
	r.SeedSchema("bad", 1, 4, sr.Schema{Schema: `"Nothing"`})
	cfg, unknown := tableWith(t, r, "format: avro"), valued("\x00\x00\x00\x00\x09\x0e")
	got := outcomes(t, cfg, unknown, valued(framedAvro), unknown, valued("\x00\x00\x00\x00\x04\x0e"))
	for i, want := range []string{"^unknown_schema: schema 9 ", `"id":7`, "^unknown_schema: ", `^invalid_schema: schema 4 .*"Nothing"`} {
		require.Regexp(t, want, got[i])
	}

	f, err := New(cfg)
	require.NoError(t, err)
	_, err = f.Infer(t.Context(), nil, decode.Options{}, []*record.Record{unknown, {}})
	require.ErrorContains(t, err, "schema_registry.url")

	_, err = New(tableWith(t, nil, "key_format: avro, key_schema_file: "+fileWith(t, "k.avsc", "{")))
	require.ErrorContains(t, err, "key_schema_file: an Avro schema is JSON")
}

func TestKeys(t *testing.T) {
	r := seeded(t)
	r.SeedSchema("text", 1, 4, sr.Schema{Schema: `"string"`})
	keyed := func(key, value string) *record.Record { return &record.Record{Key: []byte(key), Value: []byte(value)} }
	const row = `{"id":7,"_kafka_key":"{\"id\":7}"}`
	for format, key := range map[string]string{"avro": framedAvro, "protobuf": framedProto, "json": framedJSON} {
		records := []*record.Record{keyed("pump-1", plainJSON), keyed(key, "["), keyed(key, plainJSON), valued(plainJSON)}
		got := outcomes(t, tableWith(t, r, "key_format: "+format), records...)
		require.Regexp(t, "^wrong_format: the key .*`key_format", got[0])
		require.Regexp(t, "^invalid_json: ", got[1])
		require.Equal(t, []string{row, `{"id":7,"_kafka_key":null}`}, got[2:])
		require.Equal(t, key, string(records[2].Key), "a dead letter needs the key as it came")
	}
	for format, key := range map[string]string{"avro": "\x00\x00\x00\x00\x04\x06a\"b", "json": ` "a\"b"`} {
		require.Equal(t, []string{`{"id":7,"_kafka_key":"a\"b"}`}, outcomes(t, tableWith(t, r, "key_format: "+format), keyed(key, plainJSON)))
	}
}

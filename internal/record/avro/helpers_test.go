package avro

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	reference "github.com/twmb/avro"

	"ingest/internal/config"
	"ingest/internal/iceberg/scan"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

var evolving = decode.Options{Evolve: true, FormatVersion: 2}

// recordType spells a record's schema from names and types. A type may be a bare name.
func recordType(name string, fields ...string) string {
	var parts []string
	for i := 0; i < len(fields); i += 2 {
		typ := fields[i+1]
		if !strings.ContainsAny(typ, `"[{`) {
			typ = `"` + typ + `"`
		}
		parts = append(parts, fmt.Sprintf(`{"name":%q,"type":%s}`, fields[i], typ))
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(parts, ","))
}

func logical(base, name string) string {
	return fmt.Sprintf(`{"type":%q,"logicalType":%q}`, base, name)
}
func arrayOf(items string) string { return `{"type":"array","items":` + items + `}` }
func mapOf(values string) string  { return `{"type":"map","values":` + values + `}` }
func nullable(typ string) string  { return `["null",` + typ + `]` }

func decimal(precision, scale int) string {
	return fmt.Sprintf(`{"type":"bytes","logicalType":"decimal","precision":%d,"scale":%d}`, precision, scale)
}

// message is a payload with its schema.
type message struct {
	schema  string
	payload []byte
}

// encoded has the reference library write a value.
func encoded(t testing.TB, schema string, value any) message {
	t.Helper()
	s, err := reference.Parse(schema)
	require.NoError(t, err)
	payload, err := s.Encode(value)
	require.NoError(t, err)
	return message{schema, payload}
}

// declare reads columns as the config spells them.
func declare(t testing.TB, columns string) *iceberg.Schema {
	t.Helper()
	text := "kafka: {brokers: [x:1]}\ntables:\n- name: a.b\n  topics: [t]\n  format_version: 3\n  schema: {" + columns + "}"
	cfg, err := config.Parse("", []byte(text), func(string) (string, bool) { return "", false })
	require.NoError(t, err)
	schema, _ := decode.Extend(nil, 0, cfg.Tables[0].Schema)
	return schema
}

func inputOf(schema decode.Schema, payload []byte) decode.Input {
	return decode.Input{Record: &record.Record{Value: payload}, Value: decode.Value{Payload: payload, Schema: schema}}
}

type outcome struct {
	record.Changes
	schema *iceberg.Schema
}

// run decodes messages as the pipeline does, and checks what every Changes promises.
func run(t testing.TB, schema *iceberg.Schema, opts decode.Options, messages ...message) outcome {
	t.Helper()
	writers := map[string]*Schema{}
	var records []decode.Input
	for _, m := range messages {
		if writers[m.schema] == nil {
			w, err := Compile(m.schema)
			require.NoError(t, err)
			writers[m.schema] = w
		}
		records = append(records, inputOf(writers[m.schema], m.payload))
	}
	once := func() record.Changes {
		d, err := decode.NewTyped(schema, opts)
		require.NoError(t, err)
		return d.Decode(&decode.Batch{Inputs: records})
	}
	result := once()
	if result.Needs != nil {
		require.True(t, opts.Evolve)
		text, err := json.Marshal(result.Needs)
		require.NoError(t, err)
		schema = new(iceberg.Schema)
		require.NoError(t, json.Unmarshal(text, schema))
		result = once()
		require.Nil(t, result.Needs)
	}
	rows := 0
	if result.Rows != nil {
		t.Cleanup(result.Rows.Release)
		require.NoError(t, array.ValidateRecordFull(result.Rows))
		rows = int(result.Rows.NumRows())
	}
	require.Equal(t, len(records), rows+len(result.Rejects))
	return outcome{result, schema}
}

// want checks what became of each record: its row as JSON, or ! and its reason.
func (o outcome) want(t testing.TB, want ...string) {
	t.Helper()
	var text strings.Builder
	if o.Rows != nil {
		require.NoError(t, scan.WriteJSON(&text, o.schema, func(yield func(arrow.RecordBatch, error) bool) { yield(o.Rows, nil) }))
	}
	var got []string
	for rows, rejects := text.String(), o.Rejects; len(rows)+len(rejects) > 0; {
		var next string
		if len(rejects) > 0 && rejects[0].Index == len(got) {
			next, rejects = "!"+rejects[0].Reason, rejects[1:]
		} else {
			next, rows, _ = strings.Cut(rows, "\n")
		}
		got = append(got, next)
	}
	require.Equal(t, want, got, "%v", o.Rejects)
}

func (o outcome) columns() string {
	return spell(&iceberg.StructType{FieldList: o.schema.Fields()})
}

func spell(typ iceberg.Type) string {
	switch t := typ.(type) {
	case *iceberg.StructType:
		var parts []string
		for _, f := range t.FieldList {
			if f.Required {
				f.Name += "!"
			}
			parts = append(parts, f.Name+" "+spell(f.Type))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case *iceberg.ListType:
		return "[" + spell(t.Element) + "]"
	case *iceberg.MapType:
		return "map<" + spell(t.KeyType) + ", " + spell(t.ValueType) + ">"
	}
	return typ.String()
}

package format

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/bufbuild/protocompile"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"ingest/internal/iceberg/scan"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

const (
	avroOrder = `{"type":"record","name":"Order","fields":[
		{"name":"level","type":"string"},
		{"name":"kind","type":{"type":"enum","name":"Kind","symbols":["PAID","LOST"]}},
		{"name":"who","type":["null",{"type":"record","name":"Who","fields":[{"name":"email","type":"string"},{"name":"tier","type":"int"}]}]},
		{"name":"others","type":{"type":"array","items":"Who"}},
		{"name":"tags","type":{"type":"map","values":"string"}}]}`
	protoOrder = `syntax = "proto3";
		message Order { string level = 1; Kind kind = 2; Who who = 3; repeated Who others = 4; map<string, string> tags = 5; }
		enum Kind { PAID = 0; LOST = 1; }
		message Who { string email = 1; int32 tier = 2; }`

	orderRules = `where: {kind: PAID, who.email: [SECRET1, SECRET2], who.tier: 2}, drop: [who.email, others.email, tags.pin]`
)

type order struct {
	level, kind, email string
	tier               int
}

func (o order) json() string {
	return fmt.Sprintf(`{"level":%q,"kind":%q,"who":{"email":%q,"tier":%d},"others":[{"email":"SECRET3","tier":5}],"tags":{"pin":"SECRET4","a":"b"}}`, o.level, o.kind, o.email, o.tier)
}

// orderEncoders write with libraries that share no code with ours.
func orderEncoders(t testing.TB) map[string]func(order) []byte {
	files, err := (&protocompile.Compiler{Resolver: &protocompile.SourceResolver{
		Accessor: protocompile.SourceAccessorFromMap(map[string]string{"o.proto": protoOrder}),
	}}).Compile(t.Context(), "o.proto")
	require.NoError(t, err)
	schema, err := avro.Parse(avroOrder)
	require.NoError(t, err)
	return map[string]func(order) []byte{
		"json":         func(o order) []byte { return []byte(o.json()) },
		"json, framed": func(o order) []byte { return []byte("\x00\x00\x00\x00\x03" + o.json()) },
		"json, wrapped": func(o order) []byte {
			return []byte(`{"payload":` + o.json() + `,"schema":{"type":"struct","fields":[{"field":"who","type":"struct","fields":[{"field":"email","type":"string"}]}]}}`)
		},
		"json, wrapped with no schema": func(o order) []byte { return []byte(`{"schema":null,"payload":` + o.json() + `}`) },
		"avro": func(o order) []byte {
			b, err := schema.AppendEncode([]byte{0, 0, 0, 0, 11}, map[string]any{
				"level": o.level, "kind": o.kind, "who": map[string]any{"email": o.email, "tier": o.tier},
				"others": []any{map[string]any{"email": "SECRET3", "tier": 5}}, "tags": map[string]any{"pin": "SECRET4", "a": "b"},
			})
			require.NoError(t, err)
			return b
		},
		"protobuf": func(o order) []byte {
			m := dynamicpb.NewMessage(files[0].Messages().Get(0))
			require.NoError(t, protojson.Unmarshal([]byte(o.json()), m))
			b, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{0, 0, 0, 0, 12, 0}, m)
			require.NoError(t, err)
			return b
		},
	}
}

func filteredFormat(t *testing.T, name, rules string) *Format {
	r := seeded(t)
	r.SeedSchema("avro-order", 1, 11, sr.Schema{Schema: avroOrder})
	r.SeedSchema("proto-order", 1, 12, sr.Schema{Schema: protoOrder, Type: sr.TypeProtobuf})
	name, _, _ = strings.Cut(name, ",")
	f, err := New(tableWith(t, r, "format: "+name+", "+rules))
	require.NoError(t, err)
	return f
}

// decodeAs decodes into a new table whose column level has the given type.
func decodeAs(t *testing.T, f *Format, level iceberg.Type, records ...*record.Record) (rows string, result record.Changes) {
	opts := decode.Options{Evolve: true, FormatVersion: 2}
	schema, err := f.Infer(t.Context(), iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "level", Type: level}), opts, records)
	require.NoError(t, err)
	require.NotContains(t, schema.String(), "email")
	d, err := f.NewDecoder(schema, opts)
	require.NoError(t, err)
	result, err = d.Decode(t.Context(), records)
	require.NoError(t, err)
	require.Nil(t, result.Needs)
	var text strings.Builder
	if result.Rows != nil {
		defer result.Rows.Release()
		require.NoError(t, scan.WriteJSON(&text, schema, func(yield func(arrow.RecordBatch, error) bool) { yield(result.Rows, nil) }))
	}
	return text.String(), result
}

func TestWhereAndDropInEachFormat(t *testing.T) {
	const row = `{"level":%s,"kind":"PAID","who":{"tier":2},"others":[{"tier":5}],"tags":{"a":"b"}}`
	for name, encode := range orderEncoders(t) {
		t.Run(name, func(t *testing.T) {
			f := filteredFormat(t, name, orderRules)
			good := encode(order{"7", "PAID", "SECRET1", 2})
			rows, result := decodeAs(t, f, iceberg.Int64Type{},
				&record.Record{Value: encode(order{"bad, but left out", "LOST", "SECRET1", 2})},
				&record.Record{Value: good},
				&record.Record{Value: encode(order{"7", "PAID", "SECRET9", 2})},
				&record.Record{Value: encode(order{"high", "PAID", "SECRET2", 2})},
				&record.Record{Value: encode(order{"7", "PAID", "SECRET1", 0})},
				&record.Record{Value: good[:len(good)-3]},
				&record.Record{},
			)
			require.JSONEq(t, fmt.Sprintf(row, "7"), rows)
			require.Equal(t, []int{0, 2, 4, 6}, result.Filtered)
			require.Len(t, result.Rejects, 2)
			mismatch, broken := result.Rejects[0], result.Rejects[1]
			require.Equal(t, []any{3, "type_mismatch", false}, []any{mismatch.Index, mismatch.Reason, mismatch.Withheld})
			require.Equal(t, []any{5, true}, []any{broken.Index, broken.Withheld})
			require.NotContains(t, string(mismatch.Value)+mismatch.Message+broken.Message, "SECRET")

			// The letter has lost a field that `where` tests, and nothing that the row needs.
			letter := &record.Record{Value: mismatch.Value, Redacted: true}
			rows, _ = decodeAs(t, f, iceberg.StringType{}, letter)
			require.JSONEq(t, fmt.Sprintf(row, `"high"`), rows)
		})
	}
}

func TestRulesSeeConnectsTypesAsTheyLand(t *testing.T) {
	const fields = `{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"0"},"field":"n"},
		{"type":"map","keys":{"type":"int32"},"values":{"type":"string"},"field":"m"},
		{"type":"map","keys":{"type":"struct","fields":[{"type":"int8","field":"x"}]},"values":{"type":"string"},"field":"s"},
		{"type":"map","keys":{"type":"int32"},"values":{"type":"string"},"field":"gone"}`
	const rest = `"m":[[7,"SECRET"],[8,"b"]],"s":[[{"x":1},"v"]]}`
	f := filteredFormat(t, "json", "where: {n: 30, m.8: b}, drop: [m.7, gone]")
	rows, result := decodeAs(t, f, iceberg.Int64Type{}, valuesOf(
		wrapped(fields, `{"n":"Hg==",`+rest),
		wrapped(fields, `{"n":"Hw==",`+rest),
		wrapped(fields, `{"n":"Hg==","gone":[[null,"SECRET"]],`+rest),
		wrapped(fields, `{"n":"Hg==","level":"high",`+rest),
		wrapped(fields, `{"n":"Hg==","m":[[7,"SECRET",0]]}`),
	)...)
	require.Equal(t, []int{1}, result.Filtered)
	require.Equal(t, 2, strings.Count(rows, `"s":[{"key":{"x":1},"value":"v"}]`), rows)
	require.Len(t, result.Rejects, 2)
	mismatch, broken := result.Rejects[0], result.Rejects[1]
	require.True(t, broken.Withheld)
	require.NotContains(t, rows+string(mismatch.Value)+broken.Message, "SECRET")

	rows, _ = decodeAs(t, f, iceberg.StringType{}, &record.Record{Value: mismatch.Value})
	require.Regexp(t, `"level":"high","n":"?30`, rows)
}

func TestFilteredRecordsDoNotShapeTheTable(t *testing.T) {
	f := filteredFormat(t, "json", "where: {kind: a}")
	rows, _ := decodeAs(t, f, iceberg.Int64Type{}, valued(`{"kind":"b","n":"text","more":1}`), valued(`{"kind":"a","n":1}`))
	require.JSONEq(t, `{"level":null,"kind":"a","n":1}`, rows)
}

// A column that holds a nested value as text, and so a message about it, has no dropped field either.
func TestDropReachesIntoText(t *testing.T) {
	for name, encode := range orderEncoders(t) {
		for _, typ := range []iceberg.Type{iceberg.StringType{}, iceberg.Int64Type{}} {
			f := filteredFormat(t, name, orderRules)
			d, err := f.NewDecoder(iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "who", Type: typ}), decode.Options{})
			require.NoError(t, err)
			result, err := d.Decode(t.Context(), []*record.Record{{Value: encode(order{"7", "PAID", "SECRET1", 2})}})
			require.NoError(t, err)
			if typ == (iceberg.StringType{}) {
				require.Equal(t, `{"tier":2}`, result.Rows.Column(0).ValueStr(0), name)
				require.Equal(t, 4, result.Unknown, name)
				result.Rows.Release()
			} else {
				require.Contains(t, result.Rejects[0].Message, `{"tier":2}`, name)
			}
		}
	}
}

func TestProtobufFieldsWithoutANameGoIfADroppedOneMayBeAmongThem(t *testing.T) {
	value := append(orderEncoders(t)["protobuf"](order{"high", "PAID", "x", 2}), "\x4a\x07unnamed"...)
	for rules, stays := range map[string]bool{"drop: [who, others]": true, "drop: [who, others, phone]": false} {
		_, result := decodeAs(t, filteredFormat(t, "protobuf", rules), iceberg.Int64Type{}, &record.Record{Value: value})
		require.Equal(t, stays, strings.Contains(string(result.Rejects[0].Value), "unnamed"), rules)
	}
}

// What is cut from any readable value is readable, and has nothing more to cut.
func FuzzCut(f *testing.F) {
	for _, name := range []string{"avro", "protobuf"} {
		f.Add(name == "avro", orderEncoders(f)[name](order{"7", "PAID", "SECRET1", 2})[5:])
	}
	f.Fuzz(func(t *testing.T, isAvro bool, payload []byte) {
		name, prefix := "protobuf", "\x00\x00\x00\x00\x0c"
		if isAvro {
			name, prefix = "avro", "\x00\x00\x00\x00\x0b"
		}
		format := filteredFormat(t, name, orderRules)
		redact := func(value []byte) (reject record.Reject) {
			b, err := format.Open(t.Context(), []*record.Record{{Value: value}}, nil)
			require.NoError(t, err)
			format.Filter.Redact(&reject, &b.Inputs[0])
			return reject
		}
		if cut := redact([]byte(prefix + string(payload))).Value; cut != nil {
			require.Zero(t, redact(cut))
		}
	})
}

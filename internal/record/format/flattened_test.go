package format

import (
	stdjson "encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"ingest/internal/record"
)

// flatTopic writes rows as ExtractNewRecordState leaves them.
type flatTopic struct {
	*connector
	message string // the fields of the same columns in Protobuf
}

func eachFlatTopic(t *testing.T, message string, columns []sourceColumn, test func(*testing.T, flatTopic)) {
	for _, converter := range []string{"json", "json with schemas", "json schema", "avro", "protobuf"} {
		t.Run(converter, func(t *testing.T) {
			test(t, flatTopic{&connector{t, converter, seeded(t), map[string]int{}, nil, columns}, message})
		})
	}
}

func (f flatTopic) table(settings string, sample ...*record.Record) *keyedTable {
	if f.converter == "protobuf" {
		settings += ", format: protobuf"
	}
	return newTable(f.t, f.config("mode: upsert, key: id"+settings), sample...)
}

func (f flatTopic) record(row fields, headers ...string) *record.Record {
	if f.converter != "protobuf" {
		return keyed(null, f.encode("Value", f.columns, row), headers...)
	}
	text := `syntax = "proto3"; message Value {` + f.message + `}`
	if f.ids[text] == 0 {
		f.ids[text] = 99
		f.registry.SeedSchema("flat", 1, 99, sr.Schema{Schema: text, Type: sr.TypeProtobuf})
	}
	source := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{"v.proto": text})}
	files, err := (&protocompile.Compiler{Resolver: source}).Compile(f.t.Context(), "v.proto")
	require.NoError(f.t, err)
	plain, err := stdjson.Marshal(row)
	require.NoError(f.t, err)
	m := dynamicpb.NewMessage(files[0].Messages().Get(0))
	require.NoError(f.t, protojson.Unmarshal(plain, m))
	value, err := proto.MarshalOptions{}.MarshalAppend([]byte{0, 0, 0, 0, 99, 0}, m)
	require.NoError(f.t, err)
	return keyed(null, string(value), headers...)
}

func TestAFlattenedDeleteDeletesItsKey(t *testing.T) {
	for _, marker := range []struct {
		column     sourceColumn
		protobuf   string
		stays, end any
	}{
		{textColumn("__deleted"), "string", "false", "true"},
		{sourceColumn{"__deleted", `"type":"boolean"`, `"boolean"`, `{"type":"boolean"}`}, "bool", false, true},
		{textColumn("__op"), "string", "u", "d"},
	} {
		name := marker.column.name
		message := fmt.Sprintf("int32 id = 1; string name = 2; %s %s = 3;", marker.protobuf, name)
		eachFlatTopic(t, message, []sourceColumn{idColumn, nameColumn, marker.column}, func(t *testing.T, f flatTopic) {
			row := f.record(fields{"id": 1, "name": "a", name: marker.stays})
			gone := f.record(fields{"id": 1, "name": nil, name: marker.end})
			require.Equal(t, []string{"delete 1"}, f.table("", gone).apply(gone))
			drop := ", drop: " + name
			for _, settings := range []string{drop, drop + ", where: {name: a}", ", schema: {name: string not null}"} {
				lines := f.table(settings, row, gone).apply(row, gone, row)
				require.Equal(t, []string{lines[0], "delete 1", lines[0]}, lines, settings)
				require.Contains(t, lines[0], `"a"`)
			}
			k := f.table(drop, row)
			k.format, k.opts.Evolve = f.table("", row).format, false
			require.Equal(t, []string{`1 "a"`, "delete 1"}, k.apply(row, gone), "the table has no column for the marker")
		})
	}
	eachFlatTopic(t, "int32 id = 1; string name = 2;", []sourceColumn{idColumn, nameColumn}, func(t *testing.T, f flatTopic) {
		row := bike(1, `"__deleted":true`)
		const stored = `1 "\"__deleted\":true"`
		require.Equal(t, []string{stored, "delete 1", "delete 1", stored},
			f.table("", f.record(row)).apply(
				f.record(row, "__op", "c"), f.record(row, "__op", "d"), f.record(row, "__op", `"d"`), f.record(row)))
	})
}

func TestAFlattenedDeleteThatNamesNoRowHalts(t *testing.T) {
	k := newTable(t, tableWith(t, nil, "mode: upsert, key: code, drop: secret"), valued(`{"id":1,"code":0}`))
	require.Equal(t, []string{"delete 5", "delete 0", "2 no_key", "3 no_key", "4 no_key"}, k.apply(
		keyed(`{"code":5}`, `{"__deleted":true}`), keyed(plainJSON, `{"id":7,"code":0,"secret":"s","__deleted":"true"}`),
		valued(`{"secret":"s","__deleted":"true"}`), keyed(plainJSON, `{"id":7,"code":0,"__deleted":"true"}`), valued(`{"__op":"t"}`)))
	for _, reject := range k.rejects {
		require.True(t, reject.Halts, reject.Message)
	}
	require.JSONEq(t, `{"__deleted":"true"}`, string(k.rejects[0].Value))
	require.Contains(t, k.rejects[1].Message, "REPLICA IDENTITY FULL")
}

func TestUpsertKeepsAnUnchangedValue(t *testing.T) {
	var numbers []any
	for _, ch := range []byte(placeholder) {
		numbers = append(numbers, int(ch))
	}
	columns := []sourceColumn{
		idColumn, nameColumn,
		{"photo", `"type":"bytes"`, `"bytes"`, `{}`},
		arrayColumn("gears", `"type":"int32"`, `"int"`),
		arrayColumn("owners", `"type":"string","name":"io.debezium.data.Uuid"`,
			`{"type":"string","connect.name":"io.debezium.data.Uuid"}`),
		{"parts", `"type":"map","keys":{"type":"string"},"values":{"type":"string"}`, `{"type":"map","values":["null","string"]}`, `{}`},
	}
	const message = "int32 id = 1; string name = 2; bytes photo = 3; repeated int32 gears = 4; repeated string owners = 5; " +
		"map<string, string> parts = 6;"
	whole := fields{
		"id": 1, "name": "a", "photo": []byte("x"), "gears": []any{95}, "parts": fields{"x": "y"},
		"owners": []any{"00000000-0000-0000-0000-000000000001"},
	}
	eachFlatTopic(t, message, columns, func(t *testing.T, f flatTopic) {
		for name, left := range (fields{
			"name": placeholder, "photo": []byte(placeholder), "gears": numbers, "parts": fields{placeholder: placeholder},
			"owners": []any{"b68a35a7-17ad-35b3-af2a-ae46edb4545a"},
		}) {
			row := maps.Clone(whole)
			row[name] = left
			k := f.table("", f.record(row), f.record(whole))
			lines := k.apply(f.record(whole), keyed("2", null), f.record(row))
			require.NotContains(t, lines[0], "keeps")
			require.True(t, strings.HasSuffix(lines[2], " keeps ["+name+"]"), lines[2])
			require.NotContains(t, k.columns()+lines[2], placeholder)
		}
	})
}

func TestUpsertWithUnchangedValuesInOtherSettings(t *testing.T) {
	columns := []sourceColumn{idColumn, nameColumn, textColumn("size"), textColumn("secret")}
	eachFlatTopic(t, "int32 id = 1; string name = 2; string size = 3; string secret = 4;", columns, func(t *testing.T, f flatTopic) {
		row := func(name, size string) *record.Record {
			return f.record(fields{"id": 1, "name": name, "size": size, "secret": "SECRET"})
		}
		k := f.table(", unavailable_value: same, drop: secret, schema: {id: int, name: string not null, size: int}", row("a", "7"))
		require.Equal(t, []string{`1 "same" 7 keeps [name]`, `1 "` + placeholder + `" 7`},
			k.apply(row("same", "7"), row(placeholder, "7")))

		k = f.table(", drop: secret, schema: {id: int, name: string, size: int}", row("a", "7"))
		require.Equal(t, []string{"0 type_mismatch"}, k.apply(row(placeholder, "large")))
		require.Contains(t, string(k.rejects[0].Value), placeholder, "a replay must keep the value too")
		require.NotContains(t, string(k.rejects[0].Value), "SECRET")

		k = f.table(", where: {name: a}", row("a", "7"))
		require.Equal(t, []string{"0 missing_required"}, k.apply(row(placeholder, "7")), "the row must not be deleted on a guess")
		require.True(t, k.rejects[0].Halts)
	})
}

func TestAMarkerIsFoundWhereverItLies(t *testing.T) {
	k := newTable(t, tableWith(t, nil, "mode: upsert, key: id"), valued(plainJSON))
	for _, marker := range []string{`"__op":"d"`, `"__op" : "d"`, `"__deleted":true`, `"__deleted":"True"`} {
		for spaces := range 30 {
			require.Equal(t, []string{"delete 7"}, k.apply(valued(`{"id":7,`+strings.Repeat(" ", spaces)+marker+"}")))
			require.Equal(t, []string{"delete 7"}, k.apply(valued("{"+strings.Repeat(" ", spaces)+marker+`,          "id":7}`)))
		}
	}
}

func TestUpsertRefusesAnAvroEnvelope(t *testing.T) {
	c := keyedBy(t, "avro", idColumn)
	_, err := tryTable(t, c.config("mode: upsert, key: id"), c.event("c", nil, bike(1, "a")))
	requireHalt(t, err, "`mode: debezium`")
}

func TestARowMayLookALittleLikeAnEnvelope(t *testing.T) {
	rows := []*record.Record{
		valued(`{"id":1,"op":"d","before":{"a":1},"after":null}`), valued(`{"id":2,"database":"a","table":"b","type":"delete"}`),
		valued(`{"id":3,"inner":{"__deleted":true}}`),
	}
	result, err := newTable(t, tableWith(t, nil, "mode: upsert, key: id"), rows...).decode(rows...)
	require.NoError(t, err)
	require.Equal(t, len(rows), rowCount(result.Rows))
	require.Equal(t, record.Changes{Rows: result.Rows}, result)
}

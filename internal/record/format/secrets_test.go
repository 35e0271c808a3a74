package format

import (
	"encoding/base64"
	stdjson "encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/table/deadletter"
)

var secretRounds = flag.Int("secret-rounds", 12, "random configs for each encoding in TestHiddenFieldsReachNothing")

func withModeColumns(schema *iceberg.Schema, cfg config.Table) *iceberg.Schema {
	schema, _ = decode.Extend(schema, 0, ModeColumns(cfg))
	return schema
}

// field describes a record in which each string is a word that occurs nowhere else.
type field struct {
	name   string
	list   bool
	fields []field // none for a string
}

var (
	parts   = field{"parts", true, []field{{name: "code"}, {name: "tag"}}}
	items   = field{"items", true, []field{{name: "sku"}, {name: "memo"}, parts}}
	who     = field{"who", false, []field{{name: "email"}, {name: "home", fields: []field{{name: "town"}, {name: "street"}}}}}
	content = field{"data", false, []field{{name: "note"}, {name: "total"}, {name: "words", list: true}, who, items}}
	word    = regexp.MustCompile(`W\d+W`)
)

// rowWith describes the rows, whose `level` is declared as a number.
func rowWith(data field) field {
	return field{"Row", false, []field{{name: "id"}, {name: "level"}, {name: "note"}, {name: "kind"}, data}}
}

func (f field) generate(r *rand.Rand, words *int) any {
	if f.list {
		list := []any{}
		for range r.IntN(3) {
			list = append(list, field{f.name, false, f.fields}.generate(r, words))
		}
		return list
	} else if f.fields == nil {
		*words++
		return fmt.Sprintf("W%dW", *words)
	}
	object := fields{}
	for _, part := range f.fields {
		object[part.name] = part.generate(r, words)
	}
	return object
}

// describe spells f's type for Avro, for Connect, and as the body of a Protobuf message.
func (f field) describe(text string) (avro, connect, proto string) {
	avro, connect = `"`+text+`"`, `"type":"`+text+`"`
	if f.fields != nil {
		var avros, connects []string
		for i, part := range f.fields {
			kind := "string"
			if part.name == "data" {
				kind = text
			}
			a, c, p := part.describe(kind)
			avros, connects = append(avros, fmt.Sprintf(`{"name":%q,"type":%s}`, part.name, a)), append(connects, fmt.Sprintf(`{"field":%q,%s}`, part.name, c))
			if part.fields != nil {
				kind = "T" + part.name
				proto += "message " + kind + " {" + p + "}"
			}
			proto += fmt.Sprintf("%s %s %s = %d;", map[bool]string{true: "repeated"}[part.list], kind, part.name, i+1)
		}
		// A type with the name of a field must not widen a path.
		avro = fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, f.name, strings.Join(avros, ","))
		connect = `"type":"struct","fields":[` + strings.Join(connects, ",") + `]`
	}
	if f.list {
		avro, connect = `{"type":"array","items":`+avro+`}`, `"type":"array","items":{`+connect+`}`
	}
	return avro, connect, proto
}

func marshal(t testing.TB, v any) string {
	text, err := stdjson.Marshal(v)
	require.NoError(t, err)
	return string(text)
}

// secretEncoder returns the settings and the encoder for a format. With text, `data` is JSON in a value of that type.
func secretEncoder(t testing.TB, format, text string, debezium bool) (string, func(row fields) []byte) {
	described := rowWith(content)
	if text != "" {
		described = rowWith(field{name: "data"})
	}
	avro, connect, proto := described.describe(text)
	if debezium {
		avro = `{"type":"record","name":"E","fields":[{"name":"before","type":` + avro + `},{"name":"after","type":"Row"},{"name":"op","type":"string"},
			{"name":"source","type":{"type":"record","name":"S","fields":[{"name":"query","type":"string"}]}}]}`
		connect = `"type":"struct","fields":[{"field":"before",` + connect + `},{"field":"after",` + connect + `}]`
	}
	settings, encode := "format: json", func(v fields) []byte { return []byte(marshal(t, v)) }
	switch format {
	case "connect":
		encode = func(v fields) []byte { return []byte(`{"schema":{` + connect + `},"payload":` + marshal(t, v) + `}`) }
	case "avro":
		var typed func(fields) *record.Record
		settings, typed = avroEncoder(t, avro)
		encode = func(v fields) []byte { return typed(v).Value }
	case "protobuf":
		var typed func(string) *record.Record
		settings, typed = protoEncoder(t, `syntax = "proto3"; message M {`+proto+`}`)
		encode = func(v fields) []byte { return typed(marshal(t, v)).Value }
	}
	return settings, func(row fields) []byte {
		if row = maps.Clone(row); text == "string" {
			row["data"] = marshal(t, row["data"])
		} else if text == "bytes" {
			row["data"] = []byte(marshal(t, row["data"]))
		}
		if debezium {
			return encode(fields{"before": row, "after": row, "op": "u", "source": fields{"query": marshal(t, row)}})
		}
		return encode(row)
	}
}

// shapeAtRandom gives cfg some of the settings, and returns the words of a row that the table may store.
func shapeAtRandom(r *rand.Rand, cfg *config.Table, mustUnwrap bool) (stored func(row fields) []string) {
	some := func(all ...string) []string {
		return slices.DeleteFunc(all, func(string) bool { return r.IntN(4) > 0 })
	}
	inside := "data."
	if mustUnwrap || r.IntN(2) == 0 {
		cfg.Unwrap, inside = append([]string{"data"}, some("who.home")...), ""
	}
	if r.IntN(3) > 0 {
		cfg.Unnest = inside + []string{"items", "items.parts", "words"}[r.IntN(3)]
	}
	paths := []string{"note", "kind"}
	for path := range strings.FieldsSeq("total words who who.email who.home.town items items.sku items.parts items.parts.tag items.memo.x total.x") {
		paths = append(paths, inside+path)
	}
	if len(cfg.Unwrap) > 1 {
		paths[6] = "town"
	}
	if cfg.Drop = some(slices.Clone(paths)...); r.IntN(2) == 0 {
		cfg.Keep = append(some(paths...), "id", "level")
	}
	hidden := slices.Clone(cfg.Drop)
	for _, name := range some("note", "kind", "total") {
		cfg.Columns, hidden = append(cfg.Columns, config.Column{Name: name, SQL: "sha256(" + name + ")"}), append(hidden, name)
	}
	return func(row fields) (words []string) {
		var visit func(path string, v any)
		visit = func(path string, v any) {
			switch v := v.(type) {
			case fields:
				for name, part := range v {
					visit(path+name+".", part)
				}
			case []any:
				for _, element := range v {
					visit(path, element)
				}
			case string:
				for _, lifted := range cfg.Unwrap {
					path = strings.TrimPrefix(path, lifted+".")
				}
				covers := func(outer string) bool { return strings.HasPrefix(path, outer+".") }
				if !slices.ContainsFunc(hidden, covers) && (cfg.Keep == nil || slices.ContainsFunc(cfg.Keep, covers)) {
					words = append(words, word.FindAllString(v, -1)...)
				}
			}
		}
		visit("", row)
		return words
	}
}

var inBase64 = regexp.MustCompile(`[A-Za-z0-9+/]{24,}=*`)

func wordsIn(text string) []string {
	for _, encoded := range inBase64.FindAllString(text, -1) {
		plain, _ := base64.StdEncoding.DecodeString(encoded)
		text += string(plain)
	}
	return slices.Compact(slices.Sorted(slices.Values(word.FindAllString(text, -1))))
}

// Under random settings, rows have exactly the words that are not hidden, and dead letters and messages have no others.
// Damaged records do no harm.
func TestHiddenFieldsReachNothing(t *testing.T) {
	for _, format := range []string{"json", "connect", "avro", "protobuf"} {
		for _, text := range []string{"", "string", "bytes"} {
			for _, mode := range []string{"append", "dedup, key: id", "upsert, key: id", "debezium"} {
				if format == "json" && text == "bytes" || format == "protobuf" && mode == "debezium" {
					continue
				}
				t.Run(format+" "+text+" "+strings.TrimSuffix(mode, ", key: id"), func(t *testing.T) {
					settings, encode := secretEncoder(t, format, text, mode == "debezium")
					base := tableWith(t, nil, settings+", schema: {level: long}, mode: "+mode)
					for seed := range uint64(*secretRounds) {
						plantSecrets(t, rand.New(rand.NewPCG(seed, uint64(len(t.Name())))), base, encode, text != "")
					}
				})
			}
		}
	}
}

func plantSecrets(t *testing.T, r *rand.Rand, cfg config.Table, encode func(fields) []byte, mustUnwrap bool) {
	stored, words := shapeAtRandom(r, &cfg, mustUnwrap), 0
	settings := fmt.Sprintf("unwrap %v, unnest %v, keep %v, drop %v, columns %v", cfg.Unwrap, cfg.Unnest, cfg.Keep, cfg.Drop, cfg.Columns)
	var records []*record.Record
	var inRows, inLetters []string
	for i := range 5 {
		row := rowWith(content).generate(r, &words).(fields)
		if i != 2 { // which is no number
			row["level"] = "1"
		}
		next := keyed(marshal(t, fields{"id": row["id"]}), string(encode(row)), "copy", marshal(t, row))
		if inLetters = append(inLetters, stored(row)...); i == 3 {
			next.Value = append(next.Value, 0x0a, 0x7f) // which no format allows
		} else if i != 2 {
			inRows = append(inRows, stored(row)...)
		}
		if cfg.Mode != config.Debezium {
			next.Key = []byte(marshal(t, row))
		}
		records = append(records, next)
	}
	k := shapedTable(t, cfg, records...)
	require.Equal(t, wordsIn(strings.Join(inRows, " ")), wordsIn(strings.Join(k.shaped(records...), " ")), settings)
	require.Len(t, k.rejects, 2, settings)
	for _, reject := range k.rejects {
		if !cfg.Hides() {
			break
		}
		letter := deadletter.NewLetter(records[reject.Index], "", reject).Keeping(k.format.RowsHold(k.schema, reject))
		kept := letter.Record()
		require.Subset(t, inLetters, wordsIn(fmt.Sprintf("%s %s %s %s", kept.Key, kept.Value, kept.Headers, reject.Message)), settings)
		if k.format.NeedsWholeRecords() && string(kept.Value) != string(records[reject.Index].Value) {
			require.True(t, letter.Withheld(), "a replay would use what is left: %s", settings)
		}
	}
	for _, damaged := range records {
		damaged.Value[r.IntN(len(damaged.Value))] = "\x00\x01\x02\x0a\x7f\xff\"[]{},\\"[r.IntN(13)]
	}
	if result, err := k.decode(records...); assert.NoError(t, err, settings) {
		result.Release()
	}
}

// A path may name a type as it would a union's branch. That must not keep more of a dead letter than of a row.
func TestNamesOfTypesKeepNothingInALetter(t *testing.T) {
	row := `{"type":"record","name":"Value","fields":[{"name":"id","type":"string"},{"name":"level","type":"string"},{"name":"note","type":"string"},
		{"name":"data","type":{"type":"record","name":"Order","fields":[{"name":"pin","type":"string"}]}}]}`
	value := fields{"id": "a", "level": "no number", "note": "W1W", "data": fields{"pin": "W2W"}}
	for _, c := range []struct {
		settings, schema string
		value            fields
	}{
		{"unwrap: [data], keep: [level, order]", row, value},
		{"unwrap: [data], keep: [level, order.pin]", row, value},
		{"unwrap: [data], drop: [note, Value.pin]", row, value},
		{"unwrap: [data], keep: [level, value]", `[` + row + `,"int"]`, fields{"Value": value}},
		{
			"mode: debezium, key: id, keep: [id, level, value]",
			`{"type":"record","name":"E","fields":[{"name":"op","type":"string"},{"name":"after","type":` + row + `}]}`, fields{"op": "c", "after": value},
		},
	} {
		format, encode := avroEncoder(t, c.schema)
		r := encode(c.value)
		k := shapedTable(t, tableWith(t, nil, format+", schema: {level: long}, "+c.settings), r)
		require.Equal(t, []string{"0 type_mismatch"}, k.shaped(r), c.settings)
		require.Contains(t, string(k.rejects[0].Value), "no number", c.settings)
		require.Empty(t, wordsIn(string(k.rejects[0].Value)), c.settings)
	}
}

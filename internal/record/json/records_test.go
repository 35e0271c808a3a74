package json

import (
	"bytes"
	stdjson "encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/internal/record"
	"ingest/internal/record/decode"
)

func recordsOf(values ...string) []*record.Record {
	records := make([]*record.Record, len(values))
	for i, v := range values {
		records[i] = &record.Record{Value: []byte(v)}
	}
	return records
}

// typeOf reads a primitive type's name.
func typeOf(name string) iceberg.Type {
	var f iceberg.NestedField
	if err := stdjson.Unmarshal(fmt.Appendf(nil, `{"id":1,"name":"v","required":false,"type":%q}`, name), &f); err != nil {
		panic(err)
	}
	return f.Type
}

// field makes a field of a type or a type's name. A final ! makes it required.
func field(name string, typ any) iceberg.NestedField {
	if s, ok := typ.(string); ok {
		typ = typeOf(s)
	}
	name, required := strings.CutSuffix(name, "!")
	return iceberg.NestedField{Name: name, Type: typ.(iceberg.Type), Required: required}
}

func structOf(fields ...iceberg.NestedField) iceberg.Type {
	return &iceberg.StructType{FieldList: fields}
}

func listOf(element any) iceberg.Type { return &iceberg.ListType{Element: field("", element).Type} }

func mapOf(key, value any) iceberg.Type {
	return &iceberg.MapType{KeyType: field("", key).Type, ValueType: field("", value).Type}
}

func schemaOf(fields ...iceberg.NestedField) *iceberg.Schema {
	schema, _ := decode.Extend(nil, 0, fields)
	return schema
}

// spell prints a type without its IDs.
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
		if t.ElementRequired {
			return "[" + spell(t.Element) + "!]"
		}
		return "[" + spell(t.Element) + "]"
	case *iceberg.MapType:
		return "map<" + spell(t.KeyType) + ", " + spell(t.ValueType) + ">"
	}
	return typ.String()
}

func spellSchema(s *iceberg.Schema) string { return spell(structOf(s.Fields()...)) }

// outcome is a Changes with its rows as Arrow prints them.
type outcome struct {
	record.Changes
	schema *iceberg.Schema
	rows   []string
}

// run decodes records as the pipeline does, and checks what every Changes promises.
func run(t testing.TB, schema *iceberg.Schema, opts decode.Options, records []*record.Record) outcome {
	t.Helper()
	if schema == nil {
		schema = schemaOf()
	}
	once := func() record.Changes {
		d, err := New(schema, opts)
		if err != nil {
			t.Fatal(err)
		}
		return d.Decode(batchOf(records))
	}
	result := once()
	if result.Needs != nil {
		if !opts.Evolve || result.Rows != nil || result.Rejects != nil || result.Ignored != nil {
			t.Fatalf("Needs came with %+v under %+v", result, opts)
		}
		schema = stored(t, result.Needs)
		if result = once(); result.Needs != nil {
			t.Fatalf("%s was not enough: needs %s", schema, result.Needs)
		}
	}
	out := outcome{Changes: result, schema: schema}
	if rows := result.Rows; rows != nil {
		t.Cleanup(rows.Release)
		if err := array.ValidateRecordFull(rows); err != nil {
			t.Fatal(err)
		}
		if want, _ := table.SchemaToArrowSchema(schema, nil, true, false); !rows.Schema().Equal(want) {
			t.Fatalf("got %s, want %s", rows.Schema(), want)
		}
		for i := range int(rows.NumRows()) {
			var cells []string
			for _, c := range rows.Columns() {
				var text bytes.Buffer
				e := stdjson.NewEncoder(&text)
				e.SetEscapeHTML(false)
				if err := e.Encode(c.GetOneForMarshal(i)); err != nil {
					t.Fatal(err)
				}
				cells = append(cells, strings.TrimSpace(text.String()))
			}
			out.rows = append(out.rows, strings.Join(cells, " "))
		}
	}
	if len(out.rows)+len(out.Rejects) != len(records) {
		t.Fatalf("%d records gave %d rows and %d rejects", len(records), len(out.rows), len(out.Rejects))
	}
	return out
}

// stored gives the schema as a catalog would return it, and checks that its
// names, in any case, and its IDs are distinct.
func stored(t testing.TB, schema *iceberg.Schema) *iceberg.Schema {
	t.Helper()
	text, err := stdjson.Marshal(schema)
	if err != nil {
		t.Fatal(err)
	}
	var back iceberg.Schema
	if err := stdjson.Unmarshal(text, &back); err != nil {
		t.Fatal(err)
	}
	ids, lower := map[int]bool{}, map[string]bool{}
	var walk func(prefix string, typ iceberg.NestedType)
	walk = func(prefix string, typ iceberg.NestedType) {
		for _, f := range typ.Fields() {
			name := prefix + strings.ToLower(f.Name)
			if ids[f.ID] || lower[name] {
				t.Fatalf("%q or its ID is repeated in %s", name, text)
			}
			ids[f.ID], lower[name] = true, true
			if nested, ok := f.Type.(iceberg.NestedType); ok {
				walk(name+".", nested)
			}
		}
	}
	walk("", &iceberg.StructType{FieldList: back.Fields()})
	return &back
}

// want checks what became of each record: its row, or ! and its reason.
func (o outcome) want(t testing.TB, want ...string) {
	t.Helper()
	var got []string
	for rows, rejects := o.rows, o.Rejects; len(rows)+len(rejects) > 0; {
		if len(rejects) > 0 && rejects[0].Index == len(got) {
			got, rejects = append(got, "!"+rejects[0].Reason), rejects[1:]
		} else {
			got, rows = append(got, rows[0]), rows[1:]
		}
	}
	same(t, strings.Join(got, "\n"), strings.Join(want, "\n"))
}

func same(t testing.TB, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func mentions(t testing.TB, message string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(message, w) {
			t.Errorf("%q does not mention %q", message, w)
		}
	}
}

var (
	fixed    = decode.Options{FormatVersion: 3}
	evolving = decode.Options{FormatVersion: 3, Evolve: true}
)

func TestNumbersAreExactOrRejected(t *testing.T) {
	got := run(t, schemaOf(field("d", "decimal(38,4)"), field("n", "long")), evolving, recordsOf(
		`{"d":0.0004,"n":9007199254740993}`, `{"d":7E+3}`, `{"d":12345678901234567890123}`,
		`{"d":0.00045}`, `{"d":1e34}`, `{"n":9223372036854775808}`))
	got.want(t, `"0.0004" 9007199254740993`, `"7000" null`, `"12345678901234567890123" null`,
		"!precision_loss", "!out_of_range", "!out_of_range")
}

func TestMixedNumbersAreInferredAsDouble(t *testing.T) {
	same(t, spellSchema(infer(nil, recordsOf(`{"level":3}`, `{"level":3.5}`))), "{level double}")
}

func TestLongTakesOnlyWholeNumbers(t *testing.T) {
	got := run(t, schemaOf(field("level", "long")), evolving,
		recordsOf(`{"level":3.0}`, `{"level":"4"}`, `{"level":3.5}`, `{"level":"high"}`))
	got.want(t, "3", "4", "!precision_loss", "!type_mismatch")
	mentions(t, got.Rejects[0].Message, "level", "3.5", "long")
	mentions(t, got.Rejects[1].Message, "level", "high", "long")
}

func TestColumnsWaitForAType(t *testing.T) {
	empty, full := `{"a":null,"b":[],"c":{}}`, `{"a":5,"b":[1],"c":{"x":true}}`
	got := run(t, infer(nil, recordsOf(empty)), evolving, recordsOf(empty))
	same(t, spellSchema(got.schema), "{}")
	got.want(t, "")

	got = run(t, got.schema, evolving, recordsOf(empty, full))
	same(t, spellSchema(got.schema), "{a long, b [long], c {x boolean}}")
	got.want(t, `null [] {"x":null}`, `5 [1] {"x":true}`)
}

func TestCollidingNamesKeepTheirValues(t *testing.T) {
	records := recordsOf(`{"tank":{"id":1},"tank.id":2,"Zone":"n","zone":"s"}`)
	for _, schema := range []*iceberg.Schema{nil, stored(t, infer(nil, records))} {
		got := run(t, schema, evolving, records)
		same(t, spellSchema(got.schema), "{tank {id long}, tank_id long, Zone string, zone_2 string}")
		got.want(t, `{"id":1} 2 "n" "s"`)

		got = run(t, got.schema, evolving, recordsOf(`{"zone":"e","zone_2":"w","tank_id":3}`))
		got.want(t, `null null null "e" "w" 3`)
	}

	zone := schemaOf(field("zone", "string"))
	run(t, zone, evolving, recordsOf(`{"ZONE":"n"}`)).want(t, `"n"`)
	run(t, zone, evolving, recordsOf(`{"ZONE":"n","zone":"s"}`)).want(t, `"s" "n"`)
	got := run(t, zone, fixed, recordsOf(`{"ZONE":"n","zone":"s"}`, `{"zone":"s","Zone":"n"}`))
	got.want(t, `"s"`, `"s"`)
	same(t, fmt.Sprint(got.Ignored), "[ZONE Zone]")
}

func batchOf(records []*record.Record) *decode.Batch {
	b := &decode.Batch{}
	for _, r := range records {
		b.Inputs = append(b.Inputs, decode.Input{Record: r, Value: decode.Value{Payload: r.Value}})
	}
	return b
}

func infer(declared *iceberg.Schema, sample []*record.Record) *iceberg.Schema {
	return Infer(declared, decode.Options{}, batchOf(sample))
}

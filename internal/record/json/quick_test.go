package json

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"ingest/internal/record/decode"
)

// The batches are long because a column's first value never takes a short cut.
func TestQuickValuesAgreeWithCarefulPass(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(8, 8))}
	some := func(most int, from string) string {
		b := make([]byte, g.IntN(most+1))
		for i := range b {
			b[i] = from[g.IntN(len(from))]
		}
		return string(b)
	}
	number := func() string {
		return g.pick("", "", "-") + g.pick(some(3, "0123456789"), some(20, "0123456789"), "2147483647", "2147483648") +
			g.pick("", "", "."+some(10, "0123456789")) + g.pick("", "", "", "", "e2", "E-1", ".")
	}
	for _, typ := range []string{"int", "long", "double", "boolean", "string", "variant"} {
		const long = "a_name_of_many_letters"
		table, err := decode.Compile(schemaOf(field("v", typ), field(long, listOf(typ))), fixed)
		if err != nil {
			t.Fatal(err)
		}
		var values []string
		for range 4000 {
			v := g.pick(number(), number(), g.pick("true", "false", "null", "tru", "falsy", "trUe"),
				`"`+some(130, "ab ")+g.pick("", "", "é", `\n`, "\x01", "\xff")+some(3, "12")+`"`)
			v = g.space() + v + g.space()
			record := g.pick(`{"v":`+v+`}`, `{"v":`+v+`, "`+long+`"`+g.space()+`:[`+v+`,`+v+`]}`)
			if g.IntN(10) == 0 {
				record = record[:g.IntN(len(record))]
			}
			values = append(values, record)
		}
		records := recordsOf(values...)
		quick, careful := newReader(table, decode.Options{}), newReader(table, decode.Options{})
		quick.rows.Start(batchOf(records))
		careful.rows.Start(batchOf(records))
		for _, record := range records {
			if got, want := quick.quickly(record), careful.carefully(record); got != want {
				t.Fatalf("%s, %q: the quick pass says %v", typ, record.Value, got)
			}
		}
		got, want := quick.rows.Finish(), careful.rows.Finish()
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: the passes give different rows", typ)
		}
		got.Release()
		want.Release()
	}
}

package format

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
)

// Each record here was written with one branch of a union that the paths name.
func TestPathsReachABranchThatStandsAlone(t *testing.T) {
	const (
		card    = `{"type":"record","name":"Card","namespace":"pay","fields":[{"name":"email","type":"string"},{"name":"tier","type":"int"}]}`
		selfish = `{"type":"record","name":"Card","fields":[{"name":"email","type":"string"},{"name":"tier","type":"int"},{"name":"card","type":"int"}]}`
		secret  = "\x0cSECRET"
	)
	for name, c := range map[string]struct {
		typ, rules    string
		before, after string // the encoding around the record's first two fields
	}{
		"plain":       {card, "drop: [v.Card.email], where: {v.card.tier: 2}", "", ""},
		"full name":   {card, "drop: [v.pay_Card.email], where: {v.pay_Card.tier: 2}", "", ""},
		"nullable":    {`["null",` + card + `]`, "drop: [v.Card.email], where: {v.Card.tier: 2}", "\x02", ""},
		"in an array": {`{"type":"array","items":` + card + `}`, "drop: [v.Card.email], where: {v.Card.tier: 2}", "\x02", "\x00"},
		"in a map":    {`{"type":"map","values":` + card + `}`, "drop: [v.k.Card.email], where: {v.k.Card.tier: 2}", "\x02\x02k", "\x00"},
		"all of it":   {card, "drop: [v.Card], where: {v.Card.tier: 2}", "", ""},
		"its own too": {selfish, "drop: [v.Card.email], where: {v.Card.tier: 2, v.card: 1}", "", "\x02"},
		"the record":  {card, "drop: [Order.v.email], where: {Order.v.tier: 2}", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := seeded(t)
			r.SeedSchema("alone", 1, 21, sr.Schema{Schema: fmt.Sprintf(`{"type":"record","name":"Order","fields":[{"name":"level","type":"string"},{"name":"v","type":%s}]}`, c.typ)})
			f, err := New(tableWith(t, r, "format: avro, "+c.rules))
			require.NoError(t, err)
			value := func(level, tier string) string {
				return "\x00\x00\x00\x00\x15\x02" + level + c.before + secret + tier + c.after
			}
			records := valuesOf(value("1", "\x04"), value("1", "\x06"), value("x", "\x04"))
			b, err := f.Open(t.Context(), records, nil)
			require.NoError(t, err)
			require.NoError(t, f.Filter.Apply(t.Context(), &b.Batch))
			require.Equal(t, []bool{true, true, true}, []bool{b.Inputs[0].Pending(), b.Inputs[1].Filtered, b.Inputs[2].Pending()})
			require.NotContains(t, string(b.Inputs[0].Payload), "SECRET")
			if name != "in a map" { // whose other values keep the column
				rows, result := decodeAs(t, f, iceberg.Int64Type{}, records...)
				require.NotContains(t, rows+string(result.Rejects[0].Value), "SECRET")
			}
		})
	}
}

func TestAFieldComesBeforeABranchOfItsName(t *testing.T) {
	r := seeded(t)
	r.SeedSchema("own", 1, 21, sr.Schema{Schema: `{"type":"record","name":"Phone","fields":[{"name":"level","type":"int"},{"name":"v","type":
		{"type":"record","name":"Who","fields":[{"name":"tier","type":"int"},{"name":"who","type":{"type":"record","name":"Inner","fields":[{"name":"tier","type":"int"},{"name":"n","type":"int"}]}}]}}]}`})
	for rules, want := range map[string]string{
		"drop: [v.who]":      `{"level":1,"v":{"tier":2}}`,
		"drop: [v.who.tier]": `{"level":1,"v":{"tier":2,"who":{"n":4}}}`,
		"drop: [phone, v]":   `{"level":1}`,
		"drop: [Phone]":      `{"level":null}`,
	} {
		f, err := New(tableWith(t, r, "format: avro, "+rules))
		require.NoError(t, err)
		rows, _ := decodeAs(t, f, iceberg.Int64Type{}, valued("\x00\x00\x00\x00\x15\x02\x04\x06\x08"))
		require.JSONEq(t, want, rows, rules)
	}
}

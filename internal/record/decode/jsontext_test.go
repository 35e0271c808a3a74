package decode

import (
	"bytes"
	"encoding/json"
	"math/big"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/parquet/variant"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
)

// holds reports whether a variant is the value that encoding/json read.
func holds(v variant.Value, want any) bool {
	switch got := v.Value().(type) {
	case variant.ObjectValue:
		object, ok := want.(map[string]any)
		for name, member := range got.Values() {
			wanted, found := object[name]
			ok = ok && found && holds(member, wanted)
		}
		return ok && len(object) == int(got.NumElements())
	case variant.ArrayValue:
		list, ok := want.([]any)
		for element := range got.Values() {
			if ok = ok && len(list) > 0 && holds(element, list[0]); ok {
				list = list[1:]
			}
		}
		return ok && len(list) == 0
	case nil, bool, string:
		return got == want
	case float64:
		f, err := want.(json.Number).Float64()
		return err == nil && f == got
	}
	text, _ := v.MarshalJSON()
	got, _ := new(big.Float).SetPrec(256).SetString(strings.Trim(string(text), `"`))
	wanted, ok := new(big.Float).SetPrec(256).SetString(string(want.(json.Number)))
	return ok && got.Cmp(wanted) == 0 || !ok && got.Sign() == 0 // math/big refuses 0e99999999999
}

// FuzzJSONText compares the functions on JSON text, and the variant that it becomes, with encoding/json.
func FuzzJSONText(f *testing.F) {
	for _, seed := range []string{
		`{"b": [1, -2.50, 1e300, true, null, {}], "a": "x", "\u0061": {"[": "\\"}}`, `"\ud83d\ude00 é\n\\ud800"`, `{"\ud800":1}`, `"\udc00\ud800"`,
		"\"\xff\"", `[1,]`, `12345678901234567890123456789012345678901`, strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		compact := CompactJSON(text)
		var want any
		parser := json.NewDecoder(bytes.NewReader(TrimBOM(text)))
		if parser.UseNumber(); !json.Valid(TrimBOM(text)) || !utf8.Valid(text) || parser.Decode(&want) != nil {
			require.Nil(t, compact)
			return
		}
		if compact == nil {
			deep := bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) >= MaxDepth
			require.True(t, deep || bytes.Contains(bytes.ToLower(text), []byte(`\ud`)))
			return
		}
		if s, ok := want.(string); ok {
			content, ok := Unescape(nil, compact[1:len(compact)-1])
			require.True(t, ok)
			require.Equal(t, []string{s, s, s}, []string{string(content), string(unquoted(compact)), string(unquoted(AppendQuoted(nil, content)))})
		}

		c := newColumn(newField(iceberg.NestedField{Type: iceberg.VariantType{}}, "v", nil, false))
		c.start(0)
		defer c.discard()
		if reason := c.Variant(TrimBOM(text)); reason != OK {
			require.Contains(t, []Reason{Inexact, OutOfRange}, reason)
			return
		}
		got, err := variant.New(c.Columns[0].Stored(0), c.Columns[1].Stored(0))
		require.NoError(t, err)
		require.True(t, holds(got, want), "%s became %s", text, got)
	})
}

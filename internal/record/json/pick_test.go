package json

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/record/decode"
	"ingest/internal/shape/sql"
)

// picked gives the type and the value that each path has in a record, or nil if that is not a JSON object.
func picked(t *testing.T, use decode.Use, text string, paths ...string) (out []string) {
	var wanted []decode.Wanted
	var vectors []*decode.Vector
	for _, path := range paths {
		e, err := sql.Parse(path)
		require.NoError(t, err)
		wanted, vectors = append(wanted, decode.Wanted{Path: e.Inputs()[0].Path, Use: use}), append(vectors, decode.NewVector(1))
	}
	if NewPicker(wanted).Record(decode.Value{Payload: []byte(text)}, 0, vectors) != nil {
		return nil
	}
	for _, v := range vectors {
		switch values, at := v.Finish().At(0); {
		case values.Failure != "":
			out = append(out, "fails")
		case v.IsNull(0):
			out = append(out, "null")
		default:
			out = append(out, values.Type.SQL.Arrow.Name()+" "+values.Array.ValueStr(at))
		}
	}
	return out
}

func TestPickerGivesEachKindItsType(t *testing.T) {
	for value, want := range map[string]string{
		`-7`: "int64 -7", `-9223372036854775808`: "int64 -9223372036854775808", `9223372036854775808`: "decimal 9223372036854775808",
		`0.1`: "float64 0.1", `1e2`: "float64 100", `0.12345678901234567891`: "utf8 0.12345678901234567891", `1e999`: "utf8 1e999",
		`true`: "bool true", `null`: "null", `"a\u00e9"`: "utf8 aé", `""`: "utf8 ", `"\ud83d"`: "fails", "\"\xff\"": "fails",
		`{"b": [1, 2]}`: `utf8 {"b":[1,2]}`,
	} {
		require.Equal(t, []string{want}, picked(t, decode.ForExpression, `{"a" : `+value+` }`, "a"), value)
	}
}

func TestPickerFollowsPaths(t *testing.T) {
	const text = `{"ID":1,"id":2,"Id":3,"l":[ {"x":4} , [5], 6 ],"o":{"x":1},"o":{"y":7},"s":"{\"x\":[8]}","bad":"{\"x\":9","\u00e9":10}`
	for path, want := range map[string]string{
		"id": "int64 2", "ID": "int64 1", "iD": "int64 3", "l[1].x": "int64 4", "l[2][1]": "int64 5", "l[-1]": "int64 6", "l[0]": "null",
		"l[4]": "null", "l[-4]": "null", "l.x": "null", "o.x": "null", "o['y']": "int64 7", "s.x[1]": "int64 8", "bad.x": "null", "É": "int64 10",
	} {
		require.Equal(t, want, picked(t, decode.ForExpression, text, path, "id", "l", "o.y")[0], path)
	}
}

func TestPickerLeavesOddConditionsUndecided(t *testing.T) {
	for _, text := range []string{`{"a.b":1}`, `{"a":[{"b":1}]}`, `{"a":"{\"b\":1}"}`, `{"a":{"b":1,"B":2}}`, `{"a\u002eb":1}`} {
		require.Equal(t, []string{"fails"}, picked(t, decode.ForCondition, text, "a.b"), text)
	}
	require.Equal(t, []string{"null"}, picked(t, decode.ForCondition, `{"a":null,"c.d.e":1}`, "a.b"))
}

func TestPickerAcceptsWhatCheckDoes(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(17, 17))}
	deep := func(n int) string { return `{"i":` + strings.Repeat("[", n) + strings.Repeat("]", n) + "}" }
	texts := []string{deep(decode.MaxDepth - 1), deep(decode.MaxDepth), `{"l":[1,]}`, `{"l":[,1]}`, `{"i":1,}`, `{"i":01}`, "{}\x00", ""}
	for range 3000 {
		text := g.object(0)
		texts = append(texts, text, g.damaged(text))
	}
	var wanted []decode.Wanted
	for _, path := range [][]sql.Step{{{Name: "i"}}, {{Name: "o"}, {Name: "s"}}, {{Name: "l"}, {Index: -1, IsIndex: true}, {Name: "i"}}} {
		wanted = append(wanted, decode.Wanted{Path: path})
	}
	p := NewPicker(wanted)
	for _, text := range texts {
		require.Equal(t, Check([]byte(text)) == nil, strings.HasPrefix(strings.TrimSpace(text), "{") && p.read([]byte(text)), text)
	}
}

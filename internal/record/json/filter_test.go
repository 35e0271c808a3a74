package json

import (
	"bytes"
	stdjson "encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"ingest/internal/config"
	"ingest/internal/record/decode"
)

var scanDrops = []string{"a", "b.c", "b.b.a"}

// withoutDropped is the reference: it deletes from a decoded value.
func withoutDropped(v any, path string) {
	switch v := v.(type) {
	case []any:
		for _, item := range v {
			withoutDropped(item, path)
		}
	case map[string]any:
		for name, item := range v {
			full := path + strings.ToLower(name) + "."
			withoutDropped(item, full)
			for _, drop := range scanDrops {
				if strings.HasPrefix(full, drop+".") {
					delete(v, name)
				}
			}
		}
	}
}

func checkScan(t *testing.T, text []byte) {
	parse := func(text []byte) (v any) {
		d := stdjson.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, byteOrderMark)))
		d.UseNumber()
		require.NoError(t, d.Decode(&v), "%s", text)
		return v
	}
	var f FilterScanner
	cut, err := f.Scan(decode.NewFilter([]config.Condition{{Path: "b.b", Values: []string{"1"}}}, scanDrops), text)
	var r reader
	_, valid := r.check(text)
	require.Equal(t, valid, err == nil, "%s", text)
	if !valid || !utf8.Valid(text) || bytes.Contains(bytes.ToLower(text), []byte(`\ud`)) {
		return // the reference reads broken Unicode as U+FFFD
	}
	if cut == nil {
		cut = text
	}
	want := parse(text)
	withoutDropped(want, "")
	require.Equal(t, want, parse(cut), "%s", text)
}

func TestScanAgreesWithAReference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(of ...string) string { return of[random.IntN(len(of))] }
	var value func(depth int) string
	value = func(depth int) string {
		kind := random.IntN(4)
		if depth > 3 || depth > 0 && kind == 0 {
			return pick(`1`, `"x,}"`, `null`, `true`)
		}
		var items []string
		for range random.IntN(4) {
			key := pick(`"a"`, `"A"`, `"\u0061"`, `"b"`, `"b"`, `"c"`, `"b.c"`, `"a.x"`, `"d"`) + pick(":", " : ")
			if depth > 0 && kind == 1 {
				key = ""
			}
			items = append(items, pick("", " ")+key+value(depth+1)+pick("", "\n"))
		}
		if depth > 0 && kind == 1 {
			return "[" + strings.Join(items, ",") + "]"
		}
		return "{" + strings.Join(items, ",") + "}"
	}
	for range 3000 {
		text := []byte(value(0))
		checkScan(t, text)
		at := random.IntN(len(text))
		checkScan(t, append(text[:at:at], text[at+1:]...))
	}
}

func FuzzFilterScanner(f *testing.F) {
	for _, seed := range []string{`{"a":1,"b":[{"c":2,"b":{"a":[]}}],"d":"x"}`, "\xef\xbb\xbf{\"A\":{}}", `{"a":1,}`, `[]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkScan)
}

func TestConditions(t *testing.T) {
	for _, c := range []struct {
		where     config.Condition
		kept, not []string
	}{
		{config.Condition{Path: "a", Values: []string{"x", "30", "True"}},
			[]string{`{"a":"x"}`, `{"A":"\u0078"}`, `{"a":3e1}`, `{"a":30.00}`, `{"a":"30"}`, `{"a":true}`, `{"a":["y","x"]}`, `{"a":"y","a":"x"}`},
			[]string{`{}`, `{"a":null}`, `{"a":"X"}`, `{"a":3}`, `{"a":-30}`, `{"a":"030"}`, `{"a":false}`, `{"a":{"a":"x"}}`, `{"a":"x","a":"y"}`}},
		{config.Condition{Path: "a.b", Values: []string{"9007199254740993", "0"}},
			[]string{`{"a":{"b":9007199254740993}}`, `{"a.b":-0.0}`, `{"a":[{"b":0},{"b":1}]}`},
			[]string{`{"a":{"b":9007199254740992}}`, `{"a":0}`, `{"b":0}`}},
		{config.Condition{Path: "a.b", Null: true},
			[]string{`{}`, `{"a":{"b":null}}`, `{"a":{"b":[]}}`},
			[]string{`{"a":{"b":{}}}`, `{"a":{"b":"null"}}`}},
	} {
		s := decode.NewFilter([]config.Condition{c.where}, []string{"a"})
		for i, text := range append(c.kept, c.not...) {
			var f FilterScanner
			_, err := f.Scan(s, []byte(text))
			require.Nil(t, err)
			require.Equal(t, i < len(c.kept), s.Keeps(f.Verdict), text)
		}
	}
}

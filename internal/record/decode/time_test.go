package decode

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestParseUTCAgreesWithParseInstant(t *testing.T) {
	g := rand.New(rand.NewPCG(3, 3))
	for range 50_000 {
		at := time.Unix(g.Int64N(3e11)-6e10, g.Int64N(1e9)).UTC()
		s := []byte(at.Format("2006-01-02T15:04:05" + ".000000000"[:[]int{0, 2, 4, 7, 10}[g.IntN(5)]] + "Z"))
		damaged := g.IntN(3) > 0
		if damaged {
			s[g.IntN(len(s))] = []byte{byte(g.IntN(256)), byte('0' + g.IntN(10))}[g.IntN(2)]
		}
		got, ok := parseUTC(s)
		if want, valid := parseInstant(s); ok && (!valid || got != want) || !ok && !damaged {
			t.Fatalf("%q: got %+v, %v; want %+v, %v", s, got, ok, want, valid)
		}
	}
}

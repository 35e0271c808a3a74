package decode

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
)

func TestNumbersAgreeWithBigAndStrconv(t *testing.T) {
	g := rand.New(rand.NewPCG(1, 1))
	digits := func() (s string) {
		for range 1 + g.IntN(1+g.IntN(30)) {
			s += string("0000123456789"[g.IntN(13)])
		}
		return s
	}
	limit := new(big.Int).Exp(big.NewInt(10), big.NewInt(maxDecimalDigits), nil)
	for range 50_000 {
		text := []string{"", "-"}[g.IntN(2)] + digits() + []string{"", "." + digits()}[g.IntN(2)] + []string{"", fmt.Sprint("e", g.IntN(60)-30)}[g.IntN(2)]
		var n Number
		if !n.parse([]byte(text)) {
			t.Fatalf("%s was not read", text)
		}
		scale := g.IntN(12)
		exact, _ := new(big.Rat).SetString(text)
		exact.Mul(exact, new(big.Rat).SetInt64(pow10(scale)))
		d, reason := n.decimal(maxDecimalDigits, scale)
		if fits := exact.IsInt() && exact.Num().CmpAbs(limit) < 0; fits != (reason == OK) || fits && d.BigInt().Cmp(exact.Num()) != 0 {
			t.Fatalf("%s at scale %d: decimal %v, %v", text, scale, d.BigInt(), reason)
		}
		v, reason := n.int64(scale)
		if fits := exact.IsInt() && exact.Num().IsInt64(); fits != (reason == OK) || fits && v != exact.Num().Int64() {
			t.Fatalf("%s at scale %d: long %d, %v", text, scale, v, reason)
		}
		want, _ := strconv.ParseFloat(text, 64)
		if f, reason := n.float64(); reason == OK && math.Float64bits(f) != math.Float64bits(want) || reason != OK && (!n.whole || math.Abs(want) < 1<<53) {
			t.Fatalf("%s: double %v, %v", text, f, reason)
		}
		want, _ = strconv.ParseFloat(text, 32)
		if f, reason := n.float32(); reason == OK && float64(f) != want {
			t.Fatalf("%s: float %v", text, f)
		}
	}
}

func TestTimesAgreeWithTimeParse(t *testing.T) {
	g := rand.New(rand.NewPCG(2, 2))
	for range 100_000 {
		text := fmt.Sprintf("%04d-%02d-%02dT%02d:%02d:%02d%s%s", g.IntN(10000), g.IntN(14), g.IntN(33), g.IntN(25), g.IntN(61), g.IntN(61),
			fmt.Sprintf(".%09d", g.IntN(1e9))[:[]int{0, 2, 4, 7, 10}[g.IntN(5)]],
			[]string{"Z", fmt.Sprintf("%+03d:%02d", g.IntN(47)-23, g.IntN(60))}[g.IntN(2)])
		want, err := time.Parse(time.RFC3339, text)
		got, ok := parseInstant([]byte(text))
		if ok != (err == nil) || ok && !want.Equal(time.Unix(got.seconds, got.nanos)) {
			t.Fatalf("%s: got %v, %v, want %v, %v", text, got, ok, want, err)
		}
	}
}

func TestExtend(t *testing.T) {
	headers, _ := KafkaField("headers")
	place := func(name, child string) iceberg.NestedField {
		return iceberg.NestedField{Name: name, Type: &iceberg.StructType{FieldList: []iceberg.NestedField{{Name: child, Type: iceberg.StringType{}}}}}
	}
	base, _ := Extend(nil, 0, []iceberg.NestedField{place("place", "city")})
	if _, changed := Extend(base, 10, []iceberg.NestedField{place("PLACE", "City")}); changed {
		t.Error("another letter case changed the schema")
	}
	extended, changed := Extend(base, 10, []iceberg.NestedField{place("Place", "zip"), headers})
	got, _ := iceberg.IndexNameByID(extended)
	const want = "map[1:place 2:place.city 11:place.zip 12:_kafka_headers 13:_kafka_headers.element 14:_kafka_headers.element.key 15:_kafka_headers.element.value]"
	if !changed || fmt.Sprint(got) != want || base.HighestFieldID() != 2 {
		t.Errorf("got %v, %v", got, changed)
	}
	if _, ok := KafkaField("value"); ok {
		t.Error("value is not a Kafka column")
	}
}

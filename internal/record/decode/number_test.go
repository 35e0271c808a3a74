package decode

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var (
	decimalLimit = new(big.Int).Exp(big.NewInt(10), big.NewInt(maxDecimalDigits), nil)
	// numberInText is the grammar of parse, with exponents that big.Rat can afford.
	numberInText = regexp.MustCompile(`^[-+]?\d+(\.\d+)?([eE][-+]?\d{1,3})?$`)
)

// checkNumber compares each conversion of a valid number with those of math/big and strconv.
func checkNumber(t *testing.T, text string, scale int) {
	var n Number
	if !n.parse([]byte(text)) {
		t.Fatalf("%s was not read", text)
	}
	exact, _ := new(big.Rat).SetString(text)
	isZero := exact.Sign() == 0
	exact.Mul(exact, new(big.Rat).SetInt64(pow10(scale)))
	d, reason := n.decimal(maxDecimalDigits, scale)
	if fits := exact.IsInt() && exact.Num().CmpAbs(decimalLimit) < 0; fits != (reason == OK) || fits && d.BigInt().Cmp(exact.Num()) != 0 {
		t.Fatalf("%s at scale %d: decimal %v, %v", text, scale, d.BigInt(), reason)
	}
	v, reason := n.int64(scale)
	if fits := exact.IsInt() && exact.Num().IsInt64(); fits != (reason == OK) || fits && v != exact.Num().Int64() {
		t.Fatalf("%s at scale %d: long %d, %v", text, scale, v, reason)
	}
	want, err := strconv.ParseFloat(text, 64)
	mayRefuse := err != nil || want == 0 && !isZero || n.whole && math.Abs(want) >= 1<<53
	if f, reason := n.float64(); reason == OK && math.Float64bits(f) != math.Float64bits(want) || reason != OK && !mayRefuse {
		t.Fatalf("%s: double %v, %v", text, f, reason)
	}
	want, _ = strconv.ParseFloat(text, 32)
	if f, reason := n.float32(); reason == OK && float64(f) != want {
		t.Fatalf("%s: float %v", text, f)
	}
}

func TestNumbersAgreeWithBigAndStrconv(t *testing.T) {
	g := rand.New(rand.NewPCG(1, 1))
	digits := func() string {
		b := make([]byte, 1+g.IntN(1+g.IntN(30)))
		for i := range b {
			b[i] = "0000123456789"[g.IntN(13)]
		}
		return string(b)
	}
	maybe := func(s string) string { return s[:g.IntN(2)*len(s)] }
	for range 50_000 {
		checkNumber(t, maybe("-")+digits()+maybe("."+digits())+maybe(fmt.Sprint("e", g.IntN(60)-30)), g.IntN(12))
	}
}

func FuzzNumber(f *testing.F) {
	for _, seed := range []string{"-0", "+007", "1.50e-2", "9007199254740993", "-9223372036854775808", strings.Repeat("9", 38), "1e400", "1."} {
		f.Add(seed, uint8(0))
	}
	f.Fuzz(func(t *testing.T, text string, scale uint8) {
		isJSON := json.Valid([]byte(text)) && strings.Trim(text, "-+.eE0123456789") == ""
		if got := new(Number).Scan([]byte(text), 0) == len(text); got != isJSON {
			t.Fatalf("%q: Scan says %v", text, got)
		}
		if numberInText.MatchString(text) {
			checkNumber(t, text, int(scale%19))
		}
	})
}

func TestLeastInt128FitsNoDecimal(t *testing.T) {
	if _, fits := smallDecimal(append([]byte{0x80}, make([]byte, 15)...), maxDecimalDigits); fits {
		t.Error("-2^127 has 39 digits")
	}
}

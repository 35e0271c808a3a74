package testkit

import "math/rand/v2"

// SteeredRand returns a seeded generator whose first numbers come from choices, one from each byte.
// With it, a fuzzer can change single decisions of a randomized test.
func SteeredRand(seed uint64, choices []byte) *rand.Rand {
	return rand.New(&steered{choices, rand.NewPCG(seed, 1)})
}

type steered struct {
	choices []byte
	rest    rand.Source
}

func (s *steered) Uint64() uint64 {
	n := s.rest.Uint64()
	if len(s.choices) > 0 {
		n, s.choices = uint64(s.choices[0])*0x0101010101010101, s.choices[1:]
	}
	return n
}

package group

import (
	"maps"
	"math/big"
)

// partitionSet has a bitmap of partitions for each topic. No bitmap is empty, and a set is never changed once it is built.
type partitionSet map[string]*big.Int

// allPartitions returns the partitions of topics that have these counts.
func allPartitions(counts map[string]int32) partitionSet {
	all, one := partitionSet{}, big.NewInt(1)
	for topic, count := range counts {
		bits := new(big.Int).Lsh(one, uint(count))
		all.put(topic, bits.Sub(bits, one))
	}
	return all
}

func (s partitionSet) put(topic string, bits *big.Int) {
	if bits.Sign() > 0 {
		s[topic] = bits
	}
}

func (s partitionSet) with(other partitionSet) partitionSet {
	if len(s) == 0 {
		return other
	} else if len(other) == 0 || s.equal(other) {
		return s
	}
	union := maps.Clone(s)
	for topic, bits := range other {
		if have := s[topic]; have != nil {
			bits = new(big.Int).Or(have, bits)
		}
		union[topic] = bits
	}
	return union
}

func (s partitionSet) without(other partitionSet) partitionSet {
	rest := partitionSet{}
	for topic, bits := range s {
		if drop := other[topic]; drop != nil {
			bits = new(big.Int).AndNot(bits, drop)
		}
		rest.put(topic, bits)
	}
	return rest
}

func (s partitionSet) within(other partitionSet) partitionSet { return s.without(s.without(other)) }

func (s partitionSet) equal(other partitionSet) bool {
	return maps.EqualFunc(s, other, func(a, b *big.Int) bool { return a.Cmp(b) == 0 })
}

// lists returns each topic's partitions, in order.
func (s partitionSet) lists() map[string][]int32 {
	lists := map[string][]int32{}
	for topic, bits := range s {
		for p := range bits.BitLen() {
			if bits.Bit(p) == 1 {
				lists[topic] = append(lists[topic], int32(p))
			}
		}
	}
	return lists
}

package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
)

func TestPartitionsOf(t *testing.T) {
	var even []int32
	for i := range int32(1000) {
		even = append(even, 2*i)
	}
	for want, m := range map[string]health.MemberReport{
		"none":              {},
		"3 in all":          {Partitions: 3},
		"a 4; b 0-2, 7, 9":  {Partitions: 6, Assigned: map[string][]int32{"b": {0, 1, 2, 7, 9}, "a": {4}}},
		"a 0-1 and 98 more": {Partitions: 100, Assigned: map[string][]int32{"a": {0, 1}}},
		"a 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30 and 984 more": {Partitions: 1000, Assigned: map[string][]int32{"a": even}},
	} {
		require.Equal(t, want, partitionsOf(m))
	}
}

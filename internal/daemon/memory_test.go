package daemon

import "testing"

func TestHeapGivesWayToMappedCode(t *testing.T) {
	for _, c := range []struct{ memory, mapped, want int64 }{
		{256, 0, 176}, {256, 60, 176}, {256, 100, 144}, {256, 200, 132}, {128, 100, 36},
	} {
		if got := heapLimit(c.memory<<20, c.mapped<<20) >> 20; got != c.want {
			t.Errorf("with %d MiB, of which %d are mapped: a heap of %d, want %d", c.memory, c.mapped, got, c.want)
		}
	}
}

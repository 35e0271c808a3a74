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

func TestBuffersGiveWayToTables(t *testing.T) {
	for _, c := range []struct {
		tables, want int64
		fit          bool
	}{{0, 208, true}, {200, 108, true}, {312, 52, true}, {400, 52, false}, {900, 52, false}} {
		if got, fit := buffersBeside(512<<20, c.tables<<20); got>>20 != c.want || fit != c.fit {
			t.Errorf("beside %d MiB of tables: %d MiB of buffers and %t, want %d and %t", c.tables, got>>20, fit, c.want, c.fit)
		}
	}
}

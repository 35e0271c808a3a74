package pool

import "testing"

// Get makes a slice from a bare pointer, so two sizes in one class would overrun it.
func TestEachClassHasOneSize(t *testing.T) {
	sizes := map[int]int{}
	for n := range 1 << 20 {
		class, size := sizeClass(n)
		if known, ok := sizes[class]; ok && known != size || size < n || size > n+max(16, n/4) {
			t.Fatalf("%d gets class %d of size %d, which also has size %d", n, class, size, known)
		}
		sizes[class] = size
	}
}

func TestOddCapacityIsNotReused(t *testing.T) {
	var p Slices[byte]
	odd := make([]byte, 1000)
	p.Put(odd)
	p.Put(nil)
	if got := p.Get(1000); cap(got) != Size(1000) || &got[:1][0] == &odd[0] {
		t.Errorf("got a capacity of %d, or the short slice itself", cap(got))
	}
}

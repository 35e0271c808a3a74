package decode

// prefetch asks for b to be loaded into the cache, and does not wait for that.
//
//go:noescape
func prefetch(b []byte)

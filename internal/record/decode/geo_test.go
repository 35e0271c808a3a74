package decode

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twpayne/go-geom/encoding/ewkb"
	"github.com/twpayne/go-geom/encoding/wkb"
	"github.com/twpayne/go-geom/encoding/wkbcommon"
	"github.com/twpayne/go-geom/encoding/wkt"
)

// FuzzWKB checks that wkbWalker lets through all WKB that go-geom reads, and ends where go-geom does.
func FuzzWKB(f *testing.F) {
	for _, text := range []string{
		"POINT Z (1 2 3)", "LINESTRING M (1 2 3, 4 5 6)", "MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0)))", "GEOMETRYCOLLECTION (POINT (1 2), MULTIPOINT (1 2))",
	} {
		g, err := wkt.Unmarshal(text)
		require.NoError(f, err)
		iso, err := wkb.Marshal(g, binary.BigEndian)
		require.NoError(f, err)
		extended, err := ewkb.Marshal(g, binary.LittleEndian)
		require.NoError(f, err)
		f.Add(iso)
		f.Add(extended)
	}
	// Without limits, go-geom would allocate whatever a damaged count claims.
	const longest = 9 * MaxDepth // too short to be nested too deeply
	unlimited := wkbcommon.MaxGeometryElements
	wkbcommon.MaxGeometryElements = [4]int{0, longest, longest, longest}
	f.Cleanup(func() { wkbcommon.MaxGeometryElements = unlimited })
	f.Fuzz(func(t *testing.T, b []byte) {
		b = b[:min(len(b), longest)]
		w, rest := wkbWalker{rest: b}, bytes.NewReader(b)
		whole := w.geometry(1)
		_, err := wkb.Read(rest, emptyPointAsNaN)
		if w.extended && !w.iso {
			rest.Reset(b)
			_, err = ewkb.Read(rest)
		}
		if err == nil {
			require.True(t, whole)
			require.Len(t, w.rest, rest.Len())
		}
	})
}

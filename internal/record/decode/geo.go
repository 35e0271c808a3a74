package decode

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"

	"github.com/twpayne/go-geom"
	"github.com/twpayne/go-geom/encoding/ewkb"
	"github.com/twpayne/go-geom/encoding/geojson"
	"github.com/twpayne/go-geom/encoding/wkb"
	"github.com/twpayne/go-geom/encoding/wkbcommon"
	"github.com/twpayne/go-geom/encoding/wkt"
)

var (
	errGeometry     = errors.New("not a geometry")
	emptyPointAsNaN = wkbcommon.WKBOptionEmptyPointHandling(wkbcommon.EmptyPointHandlingNaN)
)

// Geometry appends GeoJSON, WKT, or WKB in hex or base64, as ISO WKB. An SRID,
// as PostGIS adds it, must be the column's.
func (c *Column) Geometry(text []byte) (reason Reason) {
	// go-geom panics on some malformed input, such as a null inside a collection.
	defer func() {
		if recover() != nil {
			reason = Mismatch
		}
	}()
	g, srid, err := parseGeometry(text)
	if err != nil || !c.hasSRID(srid) {
		return Mismatch
	}
	b, err := wkb.Marshal(g, binary.LittleEndian, emptyPointAsNaN)
	if err != nil {
		return Mismatch
	}
	c.Put(b)
	return OK
}

func (f *Field) hasSRID(srid int) bool {
	crs := f.source.Type.(interface{ CRS() string }).CRS()
	return srid == 0 || srid == 4326 && crs == "OGC:CRS84" || strings.HasSuffix(crs, ":"+strconv.Itoa(srid))
}

func parseGeometry(text []byte) (g geom.T, srid int, err error) {
	if nesting(text) > MaxDepth {
		return nil, 0, errGeometry
	}
	if bytes.HasPrefix(text, []byte("{")) {
		err = geojson.Unmarshal(text, &g)
		return g, 0, err
	}
	s := string(text)
	if b, err := hex.DecodeString(s); err == nil {
		return parseWKB(b)
	}
	if b, err := base64.StdEncoding.DecodeString(s); err == nil {
		return parseWKB(b)
	}
	if rest, ok := strings.CutPrefix(s, "SRID="); ok {
		rest, s, _ = strings.Cut(rest, ";")
		if srid, err = strconv.Atoi(rest); err != nil {
			return nil, 0, err
		}
	}
	g, err = wkt.Unmarshal(s)
	return g, srid, err
}

func nesting(text []byte) (deepest int) {
	depth := 0
	for _, ch := range text {
		switch ch {
		case '(', '{':
			depth++
			deepest = max(deepest, depth)
		case ')', '}':
			depth--
		}
	}
	return deepest
}

// The flags that PostGIS sets in a WKB type.
const (
	ewkbZ    = 1 << 31
	ewkbM    = 1 << 30
	ewkbSRID = 1 << 29
)

func parseWKB(b []byte) (g geom.T, srid int, err error) {
	w := wkbWalker{rest: b}
	if !w.geometry(1) || len(w.rest) > 0 || w.extended && w.iso {
		return nil, 0, errGeometry
	}
	if !w.extended {
		g, err = wkb.Unmarshal(b, emptyPointAsNaN)
		return g, 0, err
	}
	if g, err = ewkb.Unmarshal(b); err != nil {
		return nil, 0, err
	}
	return g, g.SRID(), nil
}

// wkbWalker checks WKB's counts against its length. go-geom allocates whatever
// a count claims, so nine damaged bytes could take all memory.
type wkbWalker struct {
	rest          []byte
	short         bool
	extended, iso bool // which ways of marking dimensions were seen
}

func (w *wkbWalker) skip(n uint64) {
	if w.short = w.short || n > uint64(len(w.rest)); !w.short {
		w.rest = w.rest[n:]
	}
}

func (w *wkbWalker) uint32(order binary.ByteOrder) uint64 {
	b := w.rest
	if w.skip(4); w.short {
		return 0
	}
	return uint64(order.Uint32(b))
}

func (w *wkbWalker) geometry(depth int) bool {
	if len(w.rest) == 0 || w.rest[0] > 1 || depth > MaxDepth {
		return false
	}
	order := [...]binary.ByteOrder{binary.BigEndian, binary.LittleEndian}[w.rest[0]]
	w.skip(1)
	typ := w.uint32(order)
	flags := typ & (ewkbZ | ewkbM | ewkbSRID)
	if typ -= flags; typ >= 4000 {
		return false
	}
	w.extended, w.iso = w.extended || flags != 0, w.iso || typ >= 1000
	point := 8 * ([...]uint64{2, 3, 3, 4}[typ/1000] + flags/ewkbZ + flags/ewkbM%2)
	if flags&ewkbSRID != 0 {
		w.skip(4)
	}
	switch typ % 1000 {
	case wkbcommon.PointID:
		w.skip(point)
	case wkbcommon.LineStringID:
		w.skip(w.uint32(order) * point)
	case wkbcommon.PolygonID:
		for n := w.uint32(order); n > 0 && !w.short; n-- {
			w.skip(w.uint32(order) * point)
		}
	case wkbcommon.MultiPointID, wkbcommon.MultiLineStringID, wkbcommon.MultiPolygonID, wkbcommon.GeometryCollectionID:
		for n := w.uint32(order); n > 0; n-- {
			if !w.geometry(depth + 1) {
				return false
			}
		}
	default:
		return false
	}
	return !w.short
}

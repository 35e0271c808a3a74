// Package manifest writes and reads the small Avro files of a commit, with the same contents as iceberg-go does.
//
// For each file, iceberg-go builds or parses its Avro schema anew and allocates a compressor. That takes 2 ms and a megabyte,
// which is most of a small table's commit. This package takes the schemas from files that iceberg-go has written, and reuses them.
package manifest

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"
)

// header and block are the parts of an Avro container file, which the Avro specification describes as records.
type (
	header struct {
		Magic [4]byte           `avro:"magic"`
		Meta  map[string][]byte `avro:"meta"`
		Sync  [16]byte          `avro:"sync"`
	}
	block struct {
		Count int64    `avro:"count"`
		Data  []byte   `avro:"data"`
		Sync  [16]byte `avro:"sync"`
	}
)

const syncField = `{"name": "sync", "type": {"type": "fixed", "name": "sync", "size": 16}}`

var (
	headerSchema = avro.MustParse(`{"type": "record", "name": "header", "fields": [
		{"name": "magic", "type": {"type": "fixed", "name": "magic", "size": 4}},
		{"name": "meta", "type": {"type": "map", "values": "bytes"}}, ` + syncField + `]}`)
	blockSchema = avro.MustParse(`{"type": "record", "name": "block", "fields": [
		{"name": "count", "type": "long"}, {"name": "data", "type": "bytes"}, ` + syncField + `]}`)
)

const schemaKey, codecKey = "avro.schema", "avro.codec"

// writeFile returns a container file of encoded records. meta is its header's, with the records' schema.
func writeFile(meta map[string][]byte, records [][]byte) ([]byte, error) {
	own := maps.Clone(meta)
	maps.DeleteFunc(own, func(key string, _ []byte) bool { return strings.HasPrefix(key, "avro.") })
	var out bytes.Buffer
	// The writer encodes nothing, so any schema will do as its argument.
	w, err := ocf.NewWriter(&out, blockSchema, ocf.WithSchema(string(meta[schemaKey])), ocf.WithMetadata(own), ocf.WithCodec(deflate{}))
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		if _, err := w.Write(record); err != nil {
			return nil, err
		}
	}
	err = w.Close()
	return out.Bytes(), err
}

var errUnusual = errors.New("not a whole Avro file with the deflate codec")

// eachRecord calls decode for each record in the blocks that follow h. decode returns the bytes after its record.
func (h header) eachRecord(blocks []byte, decode func([]byte) ([]byte, error)) (err error) {
	if string(h.Magic[:]) != "Obj\x01" || string(h.Meta[codecKey]) != (deflate{}).Name() {
		return errUnusual
	}
	for len(blocks) > 0 {
		var b block
		if blocks, err = blockSchema.Decode(blocks, &b); err != nil {
			return err
		}
		data, err := deflate{}.Decompress(b.Data)
		for ; err == nil && b.Count > 0; b.Count-- {
			data, err = decode(data)
		}
		if err != nil || b.Count < 0 || len(data) > 0 || b.Sync != h.Sync {
			return errors.Join(errUnusual, err)
		}
	}
	return nil
}

// deflate is Avro's codec of that name, with compressors and decompressors that are used again.
type deflate struct{}

// maxBlockBytes is many times the size of the blocks that are written here.
const maxBlockBytes = 1 << 20

var (
	compressors = sync.Pool{New: func() any {
		w, _ := flate.NewWriter(nil, flate.DefaultCompression) // fails only for a wrong level
		return w
	}}
	decompressors = sync.Pool{New: func() any { return flate.NewReader(nil) }}
)

func (deflate) Name() string { return "deflate" }
func (deflate) Close() error { return nil }

func (deflate) Compress(src []byte) ([]byte, error) {
	var out bytes.Buffer
	w := compressors.Get().(*flate.Writer)
	defer compressors.Put(w)
	w.Reset(&out)
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func (deflate) Decompress(src []byte) ([]byte, error) {
	r := decompressors.Get().(io.ReadCloser)
	defer decompressors.Put(r)
	if err := r.(flate.Resetter).Reset(bytes.NewReader(src), nil); err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(r, maxBlockBytes))
	if len(data) == maxBlockBytes {
		return nil, errUnusual
	}
	return data, err
}

// Package deletes reads and writes Iceberg's row-level deletes.
//
// Position delete files, deletion vectors and equality deletes all come out as
// positions in data files. Only the first two are written.
package deletes

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table/dv"

	"ingest/internal/parquet/rows"
)

// Bitmap is a set of row positions.
type Bitmap = dv.RoaringPositionBitmap

// NewBitmap returns an empty set.
func NewBitmap() *Bitmap { return dv.NewRoaringPositionBitmap() }

// FromWords converts a dense bitset of at most 2³² bits to a Bitmap. Setting the positions one
// by one would make a commit's cost grow with the number of rows that were deleted before it.
func FromWords(words []uint64) (*Bitmap, error) {
	// The serialized form is the number of 32-bit bitmaps, and then each one, preceded by
	// the high 32 bits of its positions.
	out := bytes.NewBuffer(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(nil, 1), 0))
	if _, err := roaring.FromDense(words, false).WriteTo(out); err != nil {
		return nil, err
	}
	return dv.DeserializeRoaringPositionBitmap(out.Bytes())
}

// IsVector reports whether f is a deletion vector.
func IsVector(f iceberg.DataFile) bool { return f.FileFormat() == iceberg.PuffinFile }

// The spec reserves these IDs.
var positionSchema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 2147483546, Name: "file_path", Type: iceberg.StringType{}, Required: true},
	iceberg.NestedField{ID: 2147483545, Name: "pos", Type: iceberg.Int64Type{}, Required: true})

// Positions returns, by data file path, the positions that a position delete file or a deletion vector names.
func Positions(ctx context.Context, fs icebergio.IO, f iceberg.DataFile) (map[string]*Bitmap, error) {
	if f.ContentType() != iceberg.EntryContentPosDeletes {
		return nil, fmt.Errorf("%s does not hold position deletes", f.FilePath())
	}
	if IsVector(f) {
		positions, err := readVector(fs, f)
		if err != nil {
			return nil, fmt.Errorf("read a deletion vector in %s: %w", f.FilePath(), err)
		}
		return map[string]*Bitmap{*f.ReferencedDataFile(): positions}, nil
	}
	byPath := map[string]*Bitmap{}
	var path string
	var positions *Bitmap
	cfg := rows.Config{FS: fs, Schema: positionSchema, Buffer: 1 << 20}
	err := rows.Scan(ctx, cfg, []iceberg.DataFile{f}, func(_ int, b *rows.Batch) error {
		for i := range b.Len() {
			if name := b.Column(0).Value(i); positions == nil || string(name) != path {
				if path = string(name); byPath[path] == nil {
					byPath[path] = NewBitmap()
				}
				positions = byPath[path]
			}
			position := binary.LittleEndian.Uint64(b.Column(1).Value(i))
			if int64(position) < 0 {
				return fmt.Errorf("%s deletes the negative position %d", f.FilePath(), int64(position))
			}
			positions.Set(position)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return byPath, nil
}

// readVector reads a deletion vector at the offset that its manifest gives, which is safe because the vector
// has a checksum. iceberg-go would first read the Puffin footer, which lists every vector in the file.
func readVector(fs icebergio.IO, f iceberg.DataFile) (*Bitmap, error) {
	offset, size := f.ContentOffset(), f.ContentSizeInBytes()
	if offset == nil || size == nil || f.ReferencedDataFile() == nil {
		return nil, errors.New("its manifest does not give its place and its data file")
	}
	if len(f.KeyMetadata()) > 0 {
		return nil, fmt.Errorf("it is encrypted: %w", errors.ErrUnsupported)
	}
	file, err := fs.Open(f.FilePath())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if *offset < 0 || *size < 0 || *size > info.Size()-*offset {
		return nil, errors.New("its manifest points outside the file")
	}
	// Open has already started a download. If the vector is near the start, reading on is
	// quicker than another request.
	var from io.Reader = file
	if *offset > 256<<10 {
		from = io.NewSectionReader(file, *offset, *size)
	} else if _, err := io.CopyN(io.Discard, file, *offset); err != nil {
		return nil, err
	}
	blob := make([]byte, *size)
	if _, err := io.ReadFull(from, blob); err != nil {
		return nil, err
	}
	return dv.DeserializeDV(blob, f.Count())
}

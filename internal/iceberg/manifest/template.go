package manifest

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/codec"

	"ingest/internal/iceberg/live"
)

// Addition is the contents of a manifest that only adds files, which get their snapshot's sequence number.
type Addition struct {
	Version    int
	Content    iceberg.ManifestContent
	Spec       iceberg.PartitionSpec
	Schema     *iceberg.Schema
	SnapshotID int64
	Files      []iceberg.DataFile
}

// Shape is a hash of all that decides a manifest's header and partition summaries.
type Shape [sha256.Size]byte

// Shape is the same for additions to the same partitions of a table that has not changed.
func (a Addition) Shape() (Shape, error) {
	partitions := make([]string, len(a.Files))
	for i, f := range a.Files {
		partitions[i] = live.PartitionOf(f).Values
	}
	slices.Sort(partitions)
	layout, err := json.Marshal([]any{a.Version, a.Content, &a.Spec, a.Schema})
	return sha256.Sum256(fmt.Appendf(layout, "%q", slices.Compact(partitions))), err
}

// Template is the header and the partition summaries of a manifest that iceberg-go has written.
type Template struct {
	Shape     Shape
	meta      map[string][]byte
	summaries []iceberg.FieldSummary
}

// NewTemplate takes a manifest that holds an Addition of that shape, and its bytes.
func NewTemplate(shape Shape, m iceberg.ManifestFile, data []byte) (Template, error) {
	var h header
	_, err := headerSchema.Decode(data, &h)
	return Template{shape, h.Meta, m.Partitions()}, err
}

// Write returns the manifest of an Addition of the template's shape, which is to be stored at location.
func (t Template) Write(a Addition, location string) (iceberg.ManifestFile, []byte, error) {
	// An entry starts with its status and three optional numbers: its snapshot's ID and two sequence numbers.
	const added, null, present = 2, 0, 2 // as Avro encodes them
	start := append(binary.AppendVarint([]byte{added, present}, a.SnapshotID), null, null)
	records, rows := make([][]byte, len(a.Files)), int64(0)
	for i, f := range a.Files {
		entry, err := codec.EncodeDataFile(f, a.Spec, a.Schema, a.Version)
		if err != nil {
			return nil, nil, err
		}
		file, ok := bytes.CutPrefix(entry, []byte{added, null, null, null})
		if !ok {
			return nil, nil, errors.New("iceberg-go has encoded an entry in an unknown way")
		}
		records[i], rows = slices.Concat(start, file), rows+f.Count()
	}
	data, err := writeFile(t.meta, records)
	return iceberg.NewManifestFile(a.Version, location, int64(len(data)), int32(a.Spec.ID()), a.SnapshotID).
		Content(a.Content).Partitions(t.summaries).AddedFiles(int32(len(a.Files))).AddedRows(rows).Build(), data, err
}

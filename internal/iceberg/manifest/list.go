package manifest

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/twmb/avro"
)

// listSchema is iceberg-go's schema of a manifest list.
type listSchema struct {
	*avro.Schema
	text []byte
}

// listSchemas has one for each format version that ingest writes.
var listSchemas = sync.OnceValue(func() map[int]listSchema {
	schemas := map[int]listSchema{}
	for _, version := range []int{2, 3} {
		var empty bytes.Buffer
		var h header
		err := iceberg.WriteManifestList(version, &empty, 1, nil, new(int64(1)), 0, nil)
		if err == nil {
			_, err = headerSchema.Decode(empty.Bytes(), &h)
		}
		if err != nil {
			panic("iceberg-go cannot write an empty manifest list: " + err.Error())
		}
		schemas[version] = listSchema{avro.MustParse(string(h.Meta[schemaKey])), h.Meta[schemaKey]}
	}
	return schemas
})

// ReadList is iceberg.ReadManifestList, to which it leaves the lists of other engines, and damaged ones.
func ReadList(data []byte) ([]iceberg.ManifestFile, error) {
	var h header
	blocks, err := headerSchema.Decode(data, &h)
	version, _ := strconv.Atoi(string(h.Meta["format-version"]))
	if schema, ok := listSchemas()[version]; err == nil && ok && bytes.Equal(h.Meta[schemaKey], schema.text) {
		manifests := []iceberg.ManifestFile{}
		err = h.eachRecord(blocks, func(record []byte) ([]byte, error) {
			m := iceberg.NewManifestFile(version, "", 0, 0, 0).Build()
			manifests = append(manifests, m)
			return schema.Decode(record, m)
		})
		if err == nil {
			return manifests, nil
		}
	}
	return iceberg.ReadManifestList(bytes.NewReader(data))
}

// listEntry is a record of a manifest list.
type listEntry struct {
	Path          string                  `avro:"manifest_path"`
	Length        int64                   `avro:"manifest_length"`
	SpecID        int32                   `avro:"partition_spec_id"`
	Content       iceberg.ManifestContent `avro:"content"`
	Sequence      int64                   `avro:"sequence_number"`
	MinSequence   int64                   `avro:"min_sequence_number"`
	SnapshotID    int64                   `avro:"added_snapshot_id"`
	AddedFiles    int32                   `avro:"added_files_count"`
	ExistingFiles int32                   `avro:"existing_files_count"`
	DeletedFiles  int32                   `avro:"deleted_files_count"`
	AddedRows     int64                   `avro:"added_rows_count"`
	ExistingRows  int64                   `avro:"existing_rows_count"`
	DeletedRows   int64                   `avro:"deleted_rows_count"`
	Partitions    *[]iceberg.FieldSummary `avro:"partitions"`
	Key           *[]byte                 `avro:"key_metadata"`
	FirstRowID    *int64                  `avro:"first_row_id"`
}

func entryOf(meta table.Metadata, m iceberg.ManifestFile) listEntry {
	e := listEntry{
		Path: m.FilePath(), Length: m.Length(), SpecID: m.PartitionSpecID(), Content: m.ManifestContent(),
		Sequence: m.SequenceNum(), MinSequence: m.MinSequenceNum(), SnapshotID: m.SnapshotID(),
		AddedFiles: m.AddedDataFiles(), ExistingFiles: m.ExistingDataFiles(), DeletedFiles: m.DeletedDataFiles(),
		AddedRows: m.AddedRows(), ExistingRows: m.ExistingRows(), DeletedRows: m.DeletedRows(), FirstRowID: m.FirstRowID(),
	}
	if key := m.KeyMetadata(); key != nil {
		e.Key = &key
	}
	if summaries := m.Partitions(); summaries != nil {
		e.Partitions = &summaries
	} else if spec := meta.PartitionSpecByID(int(e.SpecID)); spec != nil && spec.NumFields() == 0 {
		e.Partitions = &[]iceberg.FieldSummary{} // it reads as nil, and Redshift refuses a null
	}
	return e
}

// WriteList returns the manifest list of a snapshot that is to be added to meta, whose format version is 2 or 3. The
// snapshot's own manifests get its sequence number. In version 3, WriteList assigns row IDs, and notes them in the snapshot.
func WriteList(meta table.Metadata, s *table.Snapshot, manifests []iceberg.ManifestFile) ([]byte, error) {
	version, firstRowID := meta.Version(), meta.NextRowID()
	schema, ok := listSchemas()[version]
	if !ok {
		return nil, fmt.Errorf("format version %d is not supported", version)
	}
	nextRowID, records := firstRowID, make([][]byte, len(manifests))
	for i, m := range manifests {
		e := entryOf(meta, m)
		if m.Version() > version {
			return nil, fmt.Errorf("%s has format version %d, and the table %d", e.Path, m.Version(), version)
		}
		for _, sequence := range []*int64{&e.Sequence, &e.MinSequence} {
			if *sequence == -1 && e.SnapshotID != s.SnapshotID {
				return nil, fmt.Errorf("%s is from an earlier snapshot, and has no sequence number", e.Path)
			} else if *sequence == -1 {
				*sequence = s.SequenceNumber
			}
		}
		if version > 2 && e.Content == iceberg.ManifestContentData && e.FirstRowID == nil {
			if min(e.ExistingRows, e.AddedRows) < 0 || e.AddedRows > math.MaxInt64-nextRowID-e.ExistingRows {
				return nil, fmt.Errorf("cannot assign row IDs, as the row counts of %s are unknown or too large; rewrite that manifest", e.Path)
			}
			e.FirstRowID, nextRowID = new(nextRowID), nextRowID+e.ExistingRows+e.AddedRows
		}
		var err error
		if records[i], err = schema.Encode(&e); err != nil {
			return nil, err
		}
	}
	number := func(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
	head := map[string][]byte{
		schemaKey: schema.text, "format-version": number(int64(version)), "snapshot-id": number(s.SnapshotID),
		"sequence-number": number(s.SequenceNumber), "parent-snapshot-id": []byte("null"),
	}
	if s.ParentSnapshotID != nil {
		head["parent-snapshot-id"] = number(*s.ParentSnapshotID)
	}
	if version > 2 {
		head["first-row-id"], s.FirstRowID, s.AddedRows = number(firstRowID), &firstRowID, new(nextRowID-firstRowID)
	}
	return writeFile(head, records)
}

// Package live reads the live files of a snapshot, and works out which delete files apply to which data files.
package live

import (
	"bytes"
	"errors"
	"io"

	"github.com/apache/iceberg-go"
)

// pathField is the ID of the file_path column of position delete files.
const pathField = 2147483546

// Reader decodes manifests into entries that take about 300 bytes each. They
// have no column statistics, so they cannot be written to another manifest.
// The zero Reader is ready for use.
type Reader struct {
	shared map[sharedKey]*common
}

// sharedKey holds the attributes that many data files have in common.
type sharedKey struct {
	partition Partition
	format    iceberg.FileFormat
	sortOrder int // -1: none
}

// common is a DataFile with its Partition computed. To save memory, all data files with the same sharedKey embed one.
type common struct {
	iceberg.DataFile
	partition Partition
}

func (c *common) known() Partition { return c.partition }

type dataFile struct {
	*common
	path        string
	count, size int64
	firstRowID  *int64
}

func (f *dataFile) FilePath() string      { return f.path }
func (f *dataFile) Count() int64          { return f.count }
func (f *dataFile) FileSizeBytes() int64  { return f.size }
func (f *dataFile) FirstRowID() *int64    { return f.firstRowID }
func (f *dataFile) SplitOffsets() []int64 { return nil }

// scopedDelete is a position delete file whose bounds showed that it names one data file.
type scopedDelete struct {
	*common
	target string
}

func (f *scopedDelete) ReferencedDataFile() *string { return &f.target }

// Read returns the live entries of a manifest.
func (r *Reader) Read(m iceberg.ManifestFile, data []byte) (out []iceberg.ManifestEntry, _ error) {
	projection := iceberg.ManifestEntryProjection{IncludePruningStats: m.ManifestContent() == iceberg.ManifestContentDeletes}
	in, err := iceberg.NewManifestReaderWithProjection(m, bytes.NewReader(data), projection)
	if err != nil {
		return nil, err
	}
	err = Each(in, func(e iceberg.ManifestEntry) error {
		f := r.shrink(e.DataFile())
		out = append(out, iceberg.NewManifestEntry(e.Status(), new(e.SnapshotID()), new(e.SequenceNum()), e.FileSequenceNum(), f))
		return nil
	})
	return out, err
}

// Each calls visit for a manifest's live entries, one in memory at a time, and closes the manifest.
func Each(in *iceberg.ManifestReader, visit func(iceberg.ManifestEntry) error) error {
	defer in.Close()
	for {
		entry, err := in.ReadEntry()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && entry.Status() != iceberg.EntryStatusDELETED {
			err = visit(entry)
		}
		if err != nil {
			return err
		}
	}
}

func (r *Reader) shrink(f iceberg.DataFile) iceberg.DataFile {
	if !IsData(f) {
		bare := &common{iceberg.DataFileWithoutColumnStats(f), PartitionOf(f)}
		if f.ContentType() == iceberg.EntryContentPosDeletes && f.ReferencedDataFile() == nil {
			if lower := f.LowerBoundValues()[pathField]; len(lower) > 0 && bytes.Equal(lower, f.UpperBoundValues()[pathField]) {
				return &scopedDelete{bare, string(lower)}
			}
		}
		return bare
	}
	like := sharedKey{PartitionOf(f), f.FileFormat(), -1}
	if id := f.SortOrderID(); id != nil {
		like.sortOrder = *id
	}
	shared := r.shared[like]
	if shared == nil {
		if r.shared == nil {
			r.shared = map[sharedKey]*common{}
		}
		shared = &common{f, like.partition}
		r.shared[like] = shared
	}
	return &dataFile{shared, f.FilePath(), f.Count(), f.FileSizeBytes(), f.FirstRowID()}
}

// FileID tells files apart. Deletion vectors may share a path and differ in offset.
type FileID struct {
	Path   string
	Offset int64
}

// IDOf returns the FileID of a data file or a delete file.
func IDOf(f iceberg.DataFile) FileID {
	id := FileID{Path: f.FilePath()}
	if offset := f.ContentOffset(); offset != nil {
		id.Offset = *offset
	}
	return id
}

// IsData tells data files from delete files.
func IsData(f iceberg.DataFile) bool { return f.ContentType() == iceberg.EntryContentData }

// StoredSize counts a deletion vector by its blob, since several share a file.
func StoredSize(f iceberg.DataFile) int64 {
	if size := f.ContentSizeInBytes(); size != nil {
		return *size
	}
	return f.FileSizeBytes()
}

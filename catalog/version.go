package catalog

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/gzip"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/history"
	"ingest/internal/iceberg/tableprop"
)

// version is one metadata file of a table.
type version struct {
	location string
	meta     table.Metadata
}

// A parser reads a table's metadata from JSON. It may share parts of an earlier version, which may be nil.
type parser func(doc []byte, earlier table.Metadata) (table.Metadata, error)

func parserFor(cfg Config) parser {
	if cfg.PackSnapshots {
		return history.Parse
	}
	return func(doc []byte, _ table.Metadata) (table.Metadata, error) { return table.ParseMetadataBytes(doc) }
}

func (m *metastore) readVersion(ctx context.Context, location string, earlier *version) (*version, error) {
	data, err := m.files.Get(ctx, location)
	if err != nil {
		return nil, err
	}
	var meta table.Metadata
	if data, err = ice.MetadataJSON(data); err == nil {
		meta, err = m.parse(data, cmp.Or(earlier, &version{}).meta)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", location, err)
	}
	return &version{location, meta}, nil
}

// metadataCodec returns "gzip" or "none", the codecs that every engine reads.
func metadataCodec(props iceberg.Properties) (string, error) {
	codec := strings.ToLower(cmp.Or(props[table.MetadataCompressionKey], "none"))
	if codec != "none" && codec != "gzip" {
		return "", fmt.Errorf("table property %s is %q; use none or gzip", table.MetadataCompressionKey, codec)
	}
	return codec, nil
}

// writeVersion stores meta, whose JSON is data, as the successor of the file at previous, if any.
func (t *metastoreTable) writeVersion(ctx context.Context, meta table.Metadata, data []byte, previous string) (*version, error) {
	props := meta.Properties()
	extension := ".metadata.json"
	// Under a codec that other engines cannot read, plain JSON is the safe choice.
	if codec, _ := metadataCodec(props); codec == "gzip" {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(data) // writes to memory do not fail
		_ = w.Close()
		data, extension = packed.Bytes(), ".gz"+extension
	}
	dir := tableprop.MetadataDir(props, meta.Location())
	location := fmt.Sprintf("%s/%05d-%s%s", dir, nextNumber(previous), t.stamp.UUID(), extension)
	if err := t.files.Put(ctx, location, data); err != nil {
		return nil, err
	}
	return &version{location, meta}, nil
}

// nextNumber returns the number of the next metadata file: 8 after 00007-UUID.metadata.json.
// The number is only a convention, so after any other name it starts again at 0.
func nextNumber(previous string) int {
	digits, _, _ := strings.Cut(path.Base(previous), "-")
	n, err := strconv.ParseUint(digits, 10, 31)
	if err != nil {
		return 0
	}
	return int(n) + 1
}

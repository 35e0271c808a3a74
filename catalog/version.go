package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/gzip"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/tableprop"
	"ingest/internal/storage"
)

// version is one metadata file of a table.
type version struct {
	location string
	meta     table.Metadata
}

func readVersion(ctx context.Context, files *storage.Store, location string) (*version, error) {
	data, err := files.Get(ctx, location)
	if err != nil {
		return nil, err
	}
	meta, err := ice.ParseMetadata(data)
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

// encode skips json.Marshal's second pass over what MarshalJSON returns, which
// is a sixth of a commit's CPU.
func encode(meta table.Metadata) ([]byte, error) {
	if m, ok := meta.(json.Marshaler); ok {
		return m.MarshalJSON()
	}
	return json.Marshal(meta)
}

// writeVersion stores meta as the successor of the file at previous, if any.
func writeVersion(ctx context.Context, files *storage.Store, meta table.Metadata, previous string, entry ice.Stamp) (*version, error) {
	data, err := encode(meta)
	if err != nil {
		return nil, refused(err)
	}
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
	location := fmt.Sprintf("%s/%05d-%s%s", dir, nextNumber(previous), entry.UUID(), extension)
	if err := files.Put(ctx, location, data); err != nil {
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

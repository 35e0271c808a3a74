package committer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"golang.org/x/sync/errgroup"

	"ingest/checkpoint"
)

// manifestStore reads a table's manifests.
type manifestStore struct {
	table Table
	log   *slog.Logger
	// lastList is the newest manifest list that we wrote: usually the next parent's.
	lastList metadataFile
	// unmergeable holds manifests that could not be decoded or encoded again.
	unmergeable map[string]bool
}

func (s *manifestStore) list(ctx context.Context, snapshot *table.Snapshot) ([]iceberg.ManifestFile, error) {
	if snapshot == nil {
		return nil, nil
	}
	data := s.lastList.data
	if s.lastList.location != snapshot.ManifestList || data == nil {
		var err error
		if data, err = s.table.Get(ctx, snapshot.ManifestList); err != nil {
			return nil, fmt.Errorf("read manifest list: %w", err)
		}
	}
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("decode %s: %w", snapshot.ManifestList, err)
	}
	return manifests, nil
}

// fetch returns each manifest's bytes.
func (s *manifestStore) fetch(ctx context.Context, manifests []iceberg.ManifestFile) ([][]byte, error) {
	out := make([][]byte, len(manifests))
	gets, ctx := errgroup.WithContext(ctx)
	gets.SetLimit(parallelCalls)
	for i, m := range manifests {
		gets.Go(func() (err error) {
			out[i], err = s.table.Get(ctx, m.FilePath())
			return err
		})
	}
	return out, gets.Wait()
}

// eachLive calls visit for the manifest's live entries, one in memory at a time.
func eachLive(m iceberg.ManifestFile, data []byte, visit func(iceberg.ManifestEntry) error) error {
	r, err := iceberg.NewManifestReader(m, bytes.NewReader(data))
	if err != nil {
		return err
	}
	defer r.Close()
	for {
		entry, err := r.ReadEntry()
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

// manifestKind is what the entries of one manifest must have in common.
type manifestKind struct {
	content iceberg.ManifestContent
	specID  int32
}

func kindOfManifest(m iceberg.ManifestFile) manifestKind {
	return manifestKind{m.ManifestContent(), m.PartitionSpecID()}
}

func kindOfFile(f iceberg.DataFile) manifestKind {
	if isData(f) {
		return manifestKind{iceberg.ManifestContentData, f.SpecID()}
	}
	return manifestKind{iceberg.ManifestContentDeletes, f.SpecID()}
}

// addFiles drafts one manifest for each kind of file.
func (d *draft) addFiles(files []iceberg.DataFile) ([]iceberg.ManifestFile, error) {
	byKind := map[manifestKind][]iceberg.DataFile{}
	for _, f := range files {
		byKind[kindOfFile(f)] = append(byKind[kindOfFile(f)], f)
	}
	var out []iceberg.ManifestFile
	for kind, files := range byKind {
		m, err := d.writeManifest(kind, func(w *iceberg.ManifestWriter) error {
			for _, f := range files {
				if err := w.Add(iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &d.id, nil, nil, f)); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		out = append(out, m)
	}
	return out, nil
}

func (d *draft) writeManifest(kind manifestKind, fill func(*iceberg.ManifestWriter) error) (iceberg.ManifestFile, error) {
	spec := d.meta.PartitionSpecByID(int(kind.specID))
	if spec == nil {
		return nil, fmt.Errorf("%w: partition spec %d is gone", checkpoint.ErrStale, kind.specID)
	}
	var out bytes.Buffer
	w, err := iceberg.NewManifestWriter(d.meta.Version(), &out, withAvroNames(*spec), schemaFor(d.meta, *spec), d.id, iceberg.WithManifestWriterContent(kind.content))
	if err != nil {
		// iceberg-go gives every decimal one Avro name, so it fails on a spec with two.
		return nil, &checkpoint.Halt{
			Cause:  fmt.Sprintf("ingest cannot write manifests for partition spec %d: %v", kind.specID, err),
			Remedy: "change the table's partitioning so that at most one field has decimal values (bucket has none), then restart ingest",
		}
	}
	err = fill(w)
	if err == nil {
		err = w.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("encode manifest: %w", err)
	}
	file := d.stage(fmt.Sprintf("%s-%d-m%d.avro", d.commitID, d.id, len(d.files)), out.Bytes())
	return w.ToManifestFile(file.location, int64(len(file.data)))
}

// schemaFor returns the newest schema that has all of spec's source columns.
// With a dropped one, iceberg-go would write null for that partition value.
func schemaFor(meta table.Metadata, spec iceberg.PartitionSpec) *iceberg.Schema {
	covers := func(schema *iceberg.Schema) bool {
		for _, field := range spec.Fields() {
			if _, ok := schema.FindFieldByID(field.SourceID()); !ok {
				return false
			}
		}
		return true
	}
	current := meta.CurrentSchema()
	if covers(current) {
		return current
	}
	schemas := meta.Schemas()
	for i := len(schemas) - 1; i >= 0; i-- {
		if covers(schemas[i]) {
			return schemas[i]
		}
	}
	return current
}

// withAvroNames escapes partition field names as Iceberg's Java library does.
// iceberg-go passes them to Avro as they are, which refuses `my-col` or `a.b`.
// Readers match the fields by ID.
func withAvroNames(spec iceberg.PartitionSpec) iceberg.PartitionSpec {
	var fields []iceberg.PartitionField
	taken := map[string]bool{}
	for _, field := range spec.Fields() {
		var name strings.Builder
		for i, r := range field.Name {
			switch digit := '0' <= r && r <= '9'; {
			case digit && i == 0:
				name.WriteString("_" + string(r))
			case digit || r == '_' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z':
				name.WriteRune(r)
			default:
				fmt.Fprintf(&name, "_x%X", r)
			}
		}
		for taken[name.String()] {
			name.WriteByte('_')
		}
		taken[name.String()] = true
		fields = append(fields, iceberg.PartitionField{SourceIDs: field.SourceIDs, FieldID: field.FieldID, Name: name.String(), Transform: field.Transform})
	}
	return iceberg.NewPartitionSpecID(spec.ID(), fields...)
}

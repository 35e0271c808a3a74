package committer

import (
	"fmt"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"ingest/internal/iceberg/escape"
)

// This file works around bugs in how iceberg-go's manifest writer, or another engine's reader, handles partitions.

// withEmptyBounds repairs a new manifest's partition summaries. iceberg-go turns the
// bound "" into a nil slice, which is stored as null, and readers then skip the manifest.
func withEmptyBounds(m iceberg.ManifestFile) iceberg.ManifestFile {
	summaries := m.Partitions()
	for _, summary := range summaries {
		for _, bound := range []*[]byte{summary.LowerBound, summary.UpperBound} {
			if bound != nil && *bound == nil {
				*bound = []byte{}
			}
		}
	}
	return iceberg.NewManifestFile(m.Version(), m.FilePath(), m.Length(), m.PartitionSpecID(), m.SnapshotID()).
		Content(m.ManifestContent()).SequenceNum(m.SequenceNum(), m.MinSequenceNum()).Partitions(summaries).
		AddedFiles(m.AddedDataFiles()).ExistingFiles(m.ExistingDataFiles()).DeletedFiles(m.DeletedDataFiles()).
		AddedRows(m.AddedRows()).ExistingRows(m.ExistingRows()).DeletedRows(m.DeletedRows()).Build()
}

// uuidFields lists the partition fields whose values are UUIDs.
//
// Iceberg's Java library orders a UUID as two signed numbers, and other readers
// as bytes. A manifest's bounds hold for both only if its values agree in those
// signs, so files that do not are kept in separate manifests.
type uuidFields []struct{ index, id int }

func uuidFieldsOf(meta table.Metadata, specID int32) (out uuidFields) {
	if spec := meta.PartitionSpecByID(int(specID)); spec != nil && !spec.IsUnpartitioned() {
		for i, field := range spec.PartitionType(schemaFor(meta, *spec)).FieldList {
			if field.Type == iceberg.PrimitiveTypes.UUID {
				out = append(out, struct{ index, id int }{i, field.ID})
			}
		}
	}
	return out
}

func (u uuidFields) signsOfFile(f iceberg.DataFile) (out string) {
	for _, field := range u {
		if value, ok := f.Partition()[field.id].(uuid.UUID); ok {
			out += signs(value[:])
		}
		out += ","
	}
	return out
}

func (u uuidFields) signsOfManifest(m iceberg.ManifestFile) (out string) {
	for _, field := range u {
		if summaries := m.Partitions(); field.index < len(summaries) {
			out += signs(orZero(summaries[field.index].LowerBound)) + signs(orZero(summaries[field.index].UpperBound))
		}
		out += ","
	}
	return out
}

func signs(value []byte) string {
	if len(value) != len(uuid.UUID{}) {
		return ""
	}
	return fmt.Sprint(value[0]>>7, value[8]>>7)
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
		name := escape.Avro(field.Name)
		for taken[name] {
			name += "_"
		}
		taken[name] = true
		fields = append(fields, iceberg.PartitionField{
			SourceIDs: field.SourceIDs, FieldID: field.FieldID, Name: name, Transform: field.Transform,
		})
	}
	return iceberg.NewPartitionSpecID(spec.ID(), fields...)
}

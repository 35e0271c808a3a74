package committer

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
)

func partitionedBy(t *testing.T, typ iceberg.Type) *fixture {
	return newFixture(t, catalog.Definition{PartitionBy: []string{"c"}, Schema: iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64},
		iceberg.NestedField{ID: 2, Name: "c", Type: typ})})
}

// The bound is written once with its manifest, again with each later list, and anew by a merge.
func TestEmptyPartitionValueIsABound(t *testing.T) {
	for _, typ := range []iceberg.Type{iceberg.PrimitiveTypes.String, iceberg.PrimitiveTypes.Binary} {
		r := partitionedBy(t, typ)
		for n := range int64(mergeFanIn + 2) {
			r.append(n, n+1, `"c":""`)
			for _, m := range r.manifests() {
				summary := m.Partitions()[0]
				require.NotNil(t, summary.LowerBound, "%s, commit %d", typ, n)
				require.NotNil(t, summary.UpperBound, "%s, commit %d", typ, n)
			}
		}
		r.exact(mergeFanIn + 2)
	}
}

func TestUUIDsOfDifferentSignsShareNoManifest(t *testing.T) {
	r := partitionedBy(t, iceberg.PrimitiveTypes.UUID)
	forms := []string{`"0000000%d-0000-0000-0000-000000000000"`, `"0000000%d-0000-0000-8000-000000000000"`, `"f000000%d-0000-0000-8000-000000000000"`, "null"}
	var next int64
	var before map[string]string
	for commit := range mergeFanIn + 1 {
		before = r.partitions()
		var files []iceberg.DataFile
		for i, form := range forms {
			value := "null"
			if i < len(forms)-1 {
				value = fmt.Sprintf(form, commit)
			}
			files = append(files, r.files(next+int64(i), next+int64(i)+1, `"c":`+value)...)
		}
		require.NoError(t, r.strict().Append(t.Context(), r.batchOf(next, next+int64(len(forms)), files)))
		next += int64(len(forms))
	}
	require.Len(t, r.manifests(), 2*len(forms), "one merged and one new manifest of each group")
	for _, m := range r.manifests() {
		summary := m.Partitions()[0]
		require.Equal(t, signs(orZero(summary.LowerBound)), signs(orZero(summary.UpperBound)))
	}
	require.Subset(t, r.partitions(), before)
	r.exact(next)
}

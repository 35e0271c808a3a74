package catalog

import (
	"slices"
	"testing"

	"github.com/apache/iceberg-go"

	"ingest/internal/testkit"
)

func required(f iceberg.NestedField) iceberg.NestedField {
	f.Required = true
	return f
}

func identifierNames(schema *iceberg.Schema) (names []string) {
	for _, id := range schema.IdentifierFieldIDs {
		name, _ := schema.FindColumnName(id)
		names = append(names, name)
	}
	return names
}

func TestIdentifierFieldsSurviveRenumberingAndEvolution(t *testing.T) {
	types, want := iceberg.PrimitiveTypes, []string{"buyer.city", "id"}
	buyer := column(80, "buyer", &iceberg.StructType{FieldList: []iceberg.NestedField{required(column(1, "city", types.String))}})
	schema := iceberg.NewSchemaWithIdentifiers(0, []int{1, 90}, column(3, "note", types.String), required(buyer), required(column(90, "id", types.Int64)))
	eachCatalog(t, func(t *testing.T, cfg Config) {
		tbl := open(t, cfg).Table("shop.orders")
		testkit.Must(tbl.Create(t.Context(), Definition{Schema: schema}))
		base := testkit.Must(tbl.Load(t.Context()))
		fields := append(base.CurrentSchema().Fields(), column(base.LastColumnID()+1, "more", types.String))

		for i := 1; i <= 2; i++ {
			relaxed := slices.Clone(fields)
			relaxed[i].Required = false
			_, err := tbl.Evolve(t.Context(), base, iceberg.NewSchema(0, relaxed...))
			wantError(t, err, ErrRefused)
		}
		testkit.Must(tbl.Evolve(t.Context(), base, iceberg.NewSchema(0, fields...)))
		for _, stored := range testkit.Must(tbl.Load(t.Context())).Schemas() {
			if got := identifierNames(stored); !slices.Equal(got, want) {
				t.Errorf("schema %d has the identifier fields %q", stored.ID, got)
			}
		}
	})
}

func TestUnfitIdentifierFieldsAreRefused(t *testing.T) {
	types := iceberg.PrimitiveTypes
	for _, field := range []iceberg.NestedField{
		column(1, "optional", types.Int64),
		required(column(1, "double", types.Float64)),
		required(column(2, "absent", types.Int64)),
		required(column(2, "list", &iceberg.ListType{ElementID: 1, Element: types.Int64, ElementRequired: true})),
	} {
		wantError(t, Definition{Schema: iceberg.NewSchemaWithIdentifiers(0, []int{1}, field)}.Validate(), ErrRefused)
	}
}

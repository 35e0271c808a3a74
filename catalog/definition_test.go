package catalog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"

	"ingest/internal/testkit"
)

func TestPartitionFields(t *testing.T) {
	text, ts := iceberg.PrimitiveTypes.String, iceberg.PrimitiveTypes.Timestamp
	def := Definition{
		Schema: iceberg.NewSchema(0, column(1, "my-col", text), column(2, "é", text), column(3, "1st", text), column(4, "ts", ts), column(5, "TS_day", text),
			column(6, "a", &iceberg.StructType{FieldList: []iceberg.NestedField{column(7, "b", text)}})),
		PartitionBy: []string{"my-col", "`é`", "1st", " Days( ts ) ", "a.b", "truncate(4, a.b)", "bucket(my-col, 16)", "bucket(8,my-col)"},
		SortBy:      []string{"ts DESC", "bucket(4, a.b) asc nulls last"},
	}
	meta := testkit.Must(def.draft())
	spec := meta.PartitionSpec()
	var got []string
	for _, f := range spec.Fields() {
		got = append(got, fmt.Sprint(f.Name, "=", f.Transform))
	}
	for _, f := range meta.SortOrder().Fields() {
		got = append(got, fmt.Sprintf("%s/%s/%s", f.Transform, f.Direction, f.NullOrder))
	}
	want := "my_col=identity _xE9=identity _1st=identity ts_day_2=day a_b=identity a_b_trunc=truncate[4] my_col_bucket=bucket[16] my_col_bucket_2=bucket[8] " +
		"identity/desc/nulls-last bucket[4]/asc/nulls-last"
	if strings.Join(got, " ") != want {
		t.Fatalf("got  %s\nwant %s", strings.Join(got, " "), want)
	}
}

func TestValidate(t *testing.T) {
	check(t, orders().Validate())
	partition := func(exprs ...string) Definition { return Definition{Schema: orders().Schema, PartitionBy: exprs} }
	for want, def := range map[string]Definition{
		"at least one column":    {},
		`no column "region"`:     partition("region"),
		"a date or a timestamp":  partition("day(id)"),
		"unknown transform":      partition("week(placed_at)"),
		"positive number":        partition("bucket(0, id)"),
		"bucket(16, id)":         partition("bucket(id)"),
		"outside lists and maps": partition("lines.element.sku"),
		"primitive column":       partition("buyer"),
		"redundant":              partition("day(placed_at)", "hour(placed_at)"),
		`sort_by "id down"`:      {Schema: orders().Schema, SortBy: []string{"id down"}},
		"use 2 or 3":             {Schema: orders().Schema, FormatVersion: 1},
		"remove the property":    {Schema: orders().Schema, FormatVersion: 2, Properties: map[string]string{"format-version": "3"}},
		"format_version: 3":      {Schema: iceberg.NewSchema(0, column(1, "at", iceberg.PrimitiveTypes.TimestampNs))},
	} {
		err := def.Validate()
		wantError(t, err, ErrRefused)
		if !strings.Contains(err.Error(), want) {
			t.Errorf("got %q, want %q in it", err, want)
		}
	}
}

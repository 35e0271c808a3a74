package tablewriter

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
)

// logColumns logs how a table's columns have changed, whoever changed them.
func logColumns(log *slog.Logger, before, now *iceberg.Schema) {
	had, has := columnsByID(before), columnsByID(now)
	var added, changed, dropped []string
	for _, id := range slices.Sorted(maps.Keys(has)) {
		if had[id] == "" {
			added = append(added, has[id])
		} else if had[id] != has[id] {
			changed = append(changed, had[id]+" to "+has[id])
		}
	}
	for _, id := range slices.Sorted(maps.Keys(had)) {
		if has[id] == "" {
			dropped = append(dropped, had[id])
		}
	}
	if len(added)+len(changed)+len(dropped) > 0 {
		log.Info("the table's columns changed", "added", added, "changed", changed, "dropped", dropped)
	}
}

// columnsByID describes the columns at all depths, as in "order.total long".
func columnsByID(schema *iceberg.Schema) map[int]string {
	columns := map[int]string{}
	fields, _ := iceberg.IndexByID(schema)
	for id, field := range fields {
		name, _ := schema.FindColumnName(id)
		typ := field.Type.String()
		if _, nested := field.Type.(iceberg.NestedType); nested {
			typ = field.Type.Type()
		}
		if columns[id] = name + " " + typ; field.Required {
			columns[id] += " not null"
		}
	}
	return columns
}

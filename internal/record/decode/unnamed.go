package decode

import (
	"fmt"
	"slices"

	"ingest/internal/record"
)

// unnamed is a field that a payload has and its own schema lacks, such as an unknown Protobuf field number.
type unnamed struct {
	parent string
	number int
}

// Unnamed notes that a field was left out because the writer's schema lacks it.
func (r *Row) Unnamed(parent string, number int) {
	if len(r.unnamed) < MaxIgnored {
		r.unnamed = append(r.unnamed, unnamed{parent, number})
	}
}

// refuseUnnamed rejects a record that has such a field. It has no name to make a column of,
// and as a dead letter it can be replayed once the schema has it.
func (r *Row) refuseUnnamed() {
	u := r.unnamed[0]
	r.Fail(UnknownSchema, fmt.Sprintf("the value has the field number %d of %s, which its schema lacks; add the field to `schema_file`, "+
		"or have the producer register its own schema. To leave it out, mark the number as reserved there, or set `evolve: false`",
		u.number, u.parent))
}

// reportUnnamed adds an accepted record's unnamed fields to result. listed holds those already reported for the batch.
func (r *Row) reportUnnamed(result *record.Changes, listed []unnamed) []unnamed {
	result.Unknown += len(r.unnamed)
	for _, u := range r.unnamed {
		if len(listed) < MaxIgnored && !slices.Contains(listed, u) {
			listed = append(listed, u)
			field := fmt.Sprintf("number %d of %s, which its schema lacks", u.number, u.parent)
			result.Ignored = addIgnored(result.Ignored, []string{field})
		}
	}
	return listed
}

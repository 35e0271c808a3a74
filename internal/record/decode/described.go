package decode

import "github.com/apache/iceberg-go"

// Describe gives schema with the columns that t has besides, for a format that
// takes only the types of new columns from a writer's schema. The timestamps in
// finer get string columns. It gives schema itself if there is nothing to add,
// or too much.
func Describe(schema *iceberg.Schema, opts Options, t *Type, finer map[*Type]bool) *iceberg.Schema {
	if t.Kind != Struct {
		return schema
	}
	root := rootOf(schema, opts)
	b := newBinder(opts)
	b.growth, b.finer = NewGrowth(root), finer
	b.bindStruct(opts.Filter.mark(t), newColumn(root))
	if b.budget < 0 || NewGrowth(root).Merge(b.growth) != nil || !b.growth.Needed() {
		return schema
	}
	return b.growth.Apply(schema, opts.LastColumnID)
}

package deletes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"ingest/internal/parquet/rows"
	"ingest/writer"
)

// Input is a data file and the deletes that apply to it, with their sequence numbers.
type Input struct {
	Data    iceberg.ManifestEntry
	Deletes []iceberg.ManifestEntry
}

// Matcher finds the rows that equality deletes name.
type Matcher struct {
	Meta table.Metadata
	FS   icebergio.IO
	// Memory is charged for the delete keys. If they outgrow a third of its share, they
	// are matched in parts, and the data files are read once for each part.
	Memory *writer.Account
	// Pace, if set, is called after each batch. It may block.
	Pace func(ctx context.Context) error
}

// Match returns for each input the positions that its equality deletes remove,
// or nil if there are none. The inputs must be of one partition.
func (m Matcher) Match(ctx context.Context, inputs []Input) ([]*Bitmap, error) {
	found := make([]*Bitmap, len(inputs))
	sets := map[string]*keySet{} // by their columns
	for i, in := range inputs {
		for _, d := range in.Deletes {
			if d.DataFile().ContentType() != iceberg.EntryContentEqDeletes {
				continue
			}
			ids := slices.Compact(slices.Sorted(slices.Values(d.DataFile().EqualityFieldIDs())))
			name := fmt.Sprint(ids)
			if sets[name] == nil {
				sets[name] = &keySet{Matcher: m, ids: ids, inputs: inputs, found: found, seen: map[string]bool{}}
			}
			sets[name].add(i, d)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sets)) {
		if err := sets[name].match(ctx); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// keySet is the equality deletes that have the same columns.
type keySet struct {
	Matcher
	ids    []int
	inputs []Input
	found  []*Bitmap

	targets   []int // the inputs that any of them applies to
	seen      map[string]bool
	files     []iceberg.DataFile
	sequences []int64

	scan   rows.Config
	fields []rows.Field
	keys   map[string]int64 // the highest sequence number that deletes each
	held   int64
	key    []byte
}

func (s *keySet) add(input int, d iceberg.ManifestEntry) {
	if n := len(s.targets); n == 0 || s.targets[n-1] != input {
		s.targets = append(s.targets, input)
	}
	if path := d.DataFile().FilePath(); !s.seen[path] {
		s.seen[path] = true
		s.files, s.sequences = append(s.files, d.DataFile()), append(s.sequences, d.SequenceNum())
	}
}

func (s *keySet) match(ctx context.Context) error {
	const keyOverhead = 64 // in a map that may just have doubled
	schema, err := keySchema(s.Meta, s.ids)
	if err != nil {
		return fmt.Errorf("apply the equality deletes of %s: %w", s.files[0].FilePath(), err)
	}
	for _, id := range s.ids {
		field, _ := rows.FindField(schema, id)
		s.fields = append(s.fields, field)
	}
	s.scan = rows.Config{FS: s.FS, Meta: s.Meta, Schema: schema, Buffer: s.Memory.Share() / 8, Memory: s.Memory}
	s.forget()
	defer s.forget()
	// A delete file without one of its columns would seem to delete the rows that have null there.
	complete := s.scan
	complete.Complete = true
	err = rows.Scan(ctx, complete, s.files, func(file int, b *rows.Batch) error {
		grown := int64(0)
		for i := range b.Len() {
			key := s.keyOf(b, i)
			sequence, known := s.keys[string(key)]
			if !known {
				grown += int64(len(key)) + keyOverhead
			}
			if !known || sequence < s.sequences[file] {
				s.keys[string(key)] = s.sequences[file]
			}
		}
		s.held += grown
		s.Memory.Add(grown)
		if s.held > s.Memory.Share()/3 {
			return s.probe(ctx)
		}
		return s.pace(ctx)
	})
	if err != nil || len(s.keys) == 0 {
		return err
	}
	return s.probe(ctx)
}

// probe looks for the keys in the data files, and then forgets them.
func (s *keySet) probe(ctx context.Context) error {
	defer s.forget()
	files := make([]iceberg.DataFile, len(s.targets))
	for i, input := range s.targets {
		files[i] = s.inputs[input].Data.DataFile()
	}
	return rows.Scan(ctx, s.scan, files, func(file int, b *rows.Batch) error {
		input := s.targets[file]
		written := s.inputs[input].Data.SequenceNum()
		for i := range b.Len() {
			if deleted, ok := s.keys[string(s.keyOf(b, i))]; ok && deleted > written {
				if s.found[input] == nil {
					s.found[input] = NewBitmap()
				}
				s.found[input].Set(uint64(b.First) + uint64(i))
			}
		}
		return s.pace(ctx)
	})
}

func (s *keySet) forget() {
	s.Memory.Add(-s.held)
	s.keys, s.held = map[string]int64{}, 0
}

func (s *keySet) pace(ctx context.Context) error {
	if s.Pace == nil {
		return nil
	}
	return s.Pace(ctx)
}

// keyOf returns the key of row i, which is valid until the next call.
func (s *keySet) keyOf(b *rows.Batch, i int) []byte {
	s.key = s.key[:0]
	for _, f := range s.fields {
		if c := f.In(b); c.Null(i) {
			s.key = append(s.key, 0)
		} else {
			s.key = rows.AppendKey(append(s.key, 1), f.Type, c.Value(i))
		}
	}
	return s.key
}

// keySchema returns a schema of the given fields, each with its latest type, even if it has since been dropped.
func keySchema(meta table.Metadata, ids []int) (*iceberg.Schema, error) {
	if len(ids) == 0 {
		return nil, fmt.Errorf("its manifest names no columns: %w", errors.ErrUnsupported)
	}
	schemas := slices.SortedFunc(slices.Values(meta.Schemas()), func(a, b *iceberg.Schema) int { return b.ID - a.ID })
	schemas = slices.Insert(schemas, 0, meta.CurrentSchema())
	var fields []iceberg.NestedField
	for _, id := range ids {
		i := slices.IndexFunc(schemas, func(s *iceberg.Schema) bool {
			_, ok := rows.FindField(s, id)
			return ok
		})
		if i < 0 {
			return nil, fmt.Errorf("no schema of the table has field %d as a primitive outside lists and maps: %w",
				id, errors.ErrUnsupported)
		}
		fields, _ = addWithParents(fields, schemas[i].Fields(), id)
	}
	return iceberg.NewSchema(0, fields...), nil
}

// addWithParents copies the field with the given ID, and the structs that enclose it, from from to fields.
func addWithParents(fields, from []iceberg.NestedField, id int) (_ []iceberg.NestedField, found bool) {
	for _, f := range from {
		// Files from before a field was added lack it, and a dropped field's name may be in use again.
		f.Required, f.Name = false, fmt.Sprintf("%s (field %d)", f.Name, f.ID)
		if f.ID == id {
			return append(fields, f), true
		}
		source, ok := f.Type.(*iceberg.StructType)
		if !ok {
			continue
		}
		if i := slices.IndexFunc(fields, func(g iceberg.NestedField) bool { return g.ID == f.ID }); i >= 0 {
			have := fields[i].Type.(*iceberg.StructType)
			if have.FieldList, found = addWithParents(have.FieldList, source.FieldList, id); found {
				return fields, true
			}
		} else if inner, found := addWithParents(nil, source.FieldList, id); found {
			f.Type = &iceberg.StructType{FieldList: inner}
			return append(fields, f), true
		}
	}
	return fields, false
}

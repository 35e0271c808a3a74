package format

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/decode"
)

// A mistyped `drop` path stores the field that it was meant to remove. A `where` that cannot hold
// leaves out every record, and in a table with keys deletes its row. Only records can show either.

// PathChecker compares the paths of `where` and `drop` with the fields that records have.
// It remembers those fields, and serves one goroutine.
type PathChecker struct {
	format *Format
	fields fieldKinds
	// symbols holds, for a path that leads to an enum, those of all its versions.
	symbols map[string][]string
	read    int // bytes of records
}

// checkedBytes is how much of a topic is enough to know its usual fields.
const checkedBytes = 4 << 20

// NewPathChecker returns a PathChecker that has seen no record.
func (f *Format) NewPathChecker() *PathChecker {
	return &PathChecker{format: f, fields: fieldKinds{}, symbols: map[string][]string{}}
}

// Due reports whether further records are worth a Check, even if they bring no new column.
func (p *PathChecker) Due() bool { return p.format.sieve != nil && p.read < checkedBytes }

// Check takes in records, and returns a *checkpoint.Halt if a path is wrong by all that it has
// seen. The schema is the table's, or nil before there is one. Any other error is an outage.
func (p *PathChecker) Check(ctx context.Context, schema *iceberg.Schema, records []*kgo.Record) error {
	if p.format.sieve == nil {
		return nil
	}
	if err := p.note(ctx, records); err != nil || len(p.fields) == 0 {
		return err
	}
	columns, declared := columnKinds(nil), columnKinds(p.format.cfg.Schema)
	if schema != nil {
		columns = columnKinds(schema.Fields())
	}
	for _, path := range p.format.cfg.Drop {
		if halt := p.checkDrop(path, columns, declared); halt != nil {
			return halt
		}
	}
	for _, c := range p.format.cfg.Where {
		if halt := p.checkCondition(c, columns, declared, schema != nil); halt != nil {
			return halt
		}
	}
	return nil
}

// note adds the fields of the records' rows. Records that cannot be read add none.
func (p *PathChecker) note(ctx context.Context, records []*kgo.Record) error {
	f := p.format
	if f.debezium != nil {
		events, err := f.readEvents(ctx, records, noneRequired)
		if err != nil {
			return err
		}
		f = f.debezium.rows
		records, _ = rowsOf(events)
	}
	open, plain, writers := f.newOpener(ctx), new(changes), map[decode.Writer]bool{}
	for _, r := range records {
		p.read += len(r.Value)
		row, err := open(r)
		if decode.Outage(err) != nil {
			return err
		} else if err != nil {
			continue
		}
		p.fields.noteJSON("", plain.text(row), 0)
		if row.writer != nil && !writers[row.writer] {
			writers[row.writer] = true
			p.noteSchema(row.writer.Type())
		}
	}
	return nil
}

// noteSchema adds what a row's JSON does not show: the fields of a struct that is null,
// and the paths that go by a field's alias or past a union's branch.
func (p *PathChecker) noteSchema(t *decode.Type) {
	p.fields.noteType(t)
	paths := slices.Clone(p.format.cfg.Drop)
	for _, c := range p.format.cfg.Where {
		paths = append(paths, c.Path)
	}
	for _, path := range paths {
		lower := strings.ToLower(path)
		for _, found := range t.Find(path) {
			p.fields[lower] |= kindOfType(found)
			p.symbols[lower] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.symbols[lower], found.Symbols))))
		}
	}
}

const thenReload = "; then send SIGHUP or restart ingest"

func (p *PathChecker) checkDrop(path string, columns, declared fieldKinds) *checkpoint.Halt {
	lower := strings.ToLower(path)
	if p.fields[lower]|columns[lower] != 0 {
		return nil
	}
	stored := func(field string) bool {
		return declared[field] == 0 && !p.format.sieve.Field(field).Drops()
	}
	if near := cmp.Or(p.fields.near(lower, stored), columns.near(lower, stored)); near != "" {
		return &checkpoint.Halt{
			Cause:  fmt.Sprintf("`drop` has %q, which the records lack, and %s would be stored", path, quoted(near)),
			Remedy: "correct the path; or, if that other field is to be stored, declare it under `schema`" + thenReload,
		}
	}
	if outer := p.fields.scalarAround(lower); p.fields[outer]&textKind != 0 && stored(outer) {
		return &checkpoint.Halt{
			Cause:  fmt.Sprintf("`drop` has %q, but %s holds neither an object nor JSON text, so nothing would be taken out", path, quoted(outer)),
			Remedy: "drop that whole field; or, if it is to be stored, declare it under `schema`" + thenReload,
		}
	}
	return nil
}

func (p *PathChecker) checkCondition(c decode.Condition, columns, declared fieldKinds, tableExists bool) *checkpoint.Halt {
	const onlyEquals = ", and `where` only tests whether a field equals one of the values"
	lower := strings.ToLower(c.Path)
	kinds, symbols, outer := p.fields[lower]|columns[lower]|declared[lower], p.symbols[lower], p.fields.scalarAround(lower)
	isSymbol := func(value string) bool { return slices.Contains(symbols, value) }
	var cause string
	switch near := p.fields.near(lower, func(string) bool { return true }); {
	case kinds == 0 && near != "":
		cause = "the records lack that field, and have " + quoted(near)
	case c.Null || kinds == nullKind:
		return nil
	case len(symbols) > 0 && declared[lower] == 0 && !slices.ContainsFunc(c.Values, isSymbol) && matchable(c.Values) == textKind:
		cause = "that field is an enum of " + listed(symbols)
	case kinds&matchable(c.Values) != 0:
		return nil
	case kinds != 0:
		cause = "that field holds " + kinds.String() + onlyEquals
	case declared.takesAnyField(lower):
		return nil
	case outer != "":
		cause = quoted(outer) + " has no fields" + onlyEquals
	case tableExists && !columns.takesAnyField(lower) && !p.format.sieve.Field(lower).Drops():
		cause = "neither the records nor the table have that field"
	default:
		return nil // a table is made only from a record that meets `where`
	}
	return &checkpoint.Halt{
		Cause:  fmt.Sprintf("the condition on %q under `where` does not fit the records: %s", c.Path, cause),
		Remedy: "correct it; or, if later records will have such a field, declare it under `schema`" + thenReload,
	}
}

// matchable returns the kinds of value that can equal one of a condition's.
func matchable(values []string) kind {
	kinds := textKind
	for _, value := range values {
		if _, err := strconv.ParseFloat(value, 64); err == nil {
			kinds |= numberKind
		} else if strings.EqualFold(value, "true") || strings.EqualFold(value, "false") {
			kinds |= boolKind
		}
	}
	return kinds
}

func quoted(field string) string { return strconv.Quote(decode.Excerpt([]byte(field))) }

// near returns the first eligible field that path may be a mistake for, or "".
func (k fieldKinds) near(path string, eligible func(string) bool) string {
	if k[path] != 0 {
		return ""
	}
	for _, field := range slices.Sorted(maps.Keys(k)) {
		if isMistakeFor(path, field) && eligible(field) {
			return field
		}
	}
	return ""
}

// isMistakeFor reports whether path is field with a typing error, without its outer
// structs, or with the name of an envelope that paths start inside.
func isMistakeFor(path, field string) bool {
	first, rest, _ := strings.Cut(path, ".")
	if strings.HasSuffix(field, "."+path) || rest == field && slices.Contains([]string{"after", "before", "payload", "value"}, first) {
		return true
	}
	names, others := strings.Split(path, "."), strings.Split(field, ".")
	joined := strings.NewReplacer(".", "", "_", "", "-", "", " ", "").Replace
	return joined(path) == joined(field) || slices.EqualFunc(names, others, config.IsTypo)
}

// scalarAround returns the field that path leads into although it has never held an object, or "".
func (k fieldKinds) scalarAround(path string) string {
	for outer := range outerPaths(path) {
		if k[outer]&^nullKind != 0 && k[outer]&objectKind == 0 {
			return outer
		}
	}
	return ""
}

// takesAnyField reports whether path leads into a column whose fields get no columns of their own.
func (k fieldKinds) takesAnyField(path string) bool {
	for outer := range outerPaths(path) {
		if k[outer]&textKind != 0 {
			return true
		}
	}
	return false
}

// outerPaths yields a and a.b for a.b.c.
func outerPaths(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i, ch := range path {
			if ch == '.' && !yield(path[:i]) {
				return
			}
		}
	}
}

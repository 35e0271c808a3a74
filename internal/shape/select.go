package shape

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow/array"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/shape/sql"
)

// Tables that read the same records share one pass over them for the fields that their `where` reads. They learn of each other
// through the chunks' memos, so after the first chunk one pass serves them all.

// selector is what a table needs to test records against fields that have been read for many tables.
type selector struct {
	inputs     []input
	conditions []condition // the mapping form
	team       atomic.Pointer[team]
}

// team is the tables that share their passes.
type team struct {
	mu     sync.Mutex
	reader *fieldReader // of all that they read
}

// condition is an entry of the mapping form.
type condition struct {
	input
	config.Condition
	set   map[string]bool // the values, if there are many
	rules *decode.Filter  // at the path
	alone *decode.Filter
}

func (s *selector) init(x *Expressions, where []config.Condition) {
	const few = 8
	s.inputs = inputsOf(x.where)
	for _, c := range where {
		var path []sql.Step
		for name := range strings.SplitSeq(c.Path, ".") {
			path = append(path, sql.Step{Name: name})
		}
		next := condition{input: newInput(sql.Input{Path: path}, decode.ForCondition), Condition: c}
		next.alone = decode.NewFilter([]config.Condition{c}, nil)
		if next.rules = next.alone.Field(c.Path); len(c.Values) > few {
			next.set = map[string]bool{}
			for _, value := range c.Values {
				next.set[value] = true
			}
		}
		if x.isField(next.input) {
			s.inputs, s.conditions = append(s.inputs, next.input), append(s.conditions, next)
		}
	}
	s.team.Store(&team{reader: newFieldReader(x.source, s.inputs)})
}

// Tests reports whether the table has a `where`, in either form.
func (x *Expressions) Tests() bool { return x.where != nil || x.filter.Tests() }

// Batches calls visit with each part of a chunk's records, opened. first is the index of the part's first record.
type Batches func(visit func(b *decode.Batch, first int)) error

// sharedScan is the fields that a team has read from one chunk.
type sharedScan struct {
	mu     sync.Mutex
	team   *team
	reader *fieldReader
	parts  []scannedPart
	unread []int32 // the records with a value that is no row, which every table must see
}

type scannedPart struct {
	*fields
	first   int
	origins []decode.Origin
}

// Select returns the indexes of those of a chunk's records that `where` may not leave out. Tables whose records are opened alike
// must give the same key, and then only one of them calls open.
func (x *Expressions) Select(memo *record.Memo, key string, records int, open Batches) ([]int, error) {
	found, _ := memo.Do(key, func() (any, error) { return &sharedScan{team: x.selector.team.Load()}, nil })
	parts, unread, err := found.(*sharedScan).read(x, open)
	if err != nil {
		return nil, err
	}
	selected := make([]bool, records)
	for _, i := range unread {
		selected[i] = true
	}
	for _, part := range parts {
		for _, i := range x.mayMeet(part.fields) {
			if part.origins != nil {
				i = int32(part.origins[i].Source)
			}
			selected[part.first+int(i)] = true
		}
	}
	indexes := []int{}
	for i, yes := range selected {
		if yes {
			indexes = append(indexes, i)
		}
	}
	return indexes, nil
}

// read joins the scan's team, and reads the chunk unless that has been done for all of x's inputs.
func (s *sharedScan) read(x *Expressions, open Batches) (parts []scannedPart, unread []int32, err error) {
	x.selector.team.Store(s.team)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader != nil && s.reader.reads(x.selector.inputs) {
		return s.parts, s.unread, nil
	}
	reader := s.team.readerFor(x.selector.inputs)
	err = open(func(b *decode.Batch, first int) {
		note := func(i int) { unread = append(unread, int32(first+b.Origin(i).Source)) }
		for i := range b.Inputs {
			if !b.Inputs[i].Pending() {
				note(i)
			}
		}
		f := reader.read(b, func(i int, _ *decode.Refusal) bool { note(i); return false })
		parts = append(parts, scannedPart{f, first, slices.Clone(b.Origins)})
	})
	if err == nil {
		s.reader, s.parts, s.unread = reader, parts, unread
	}
	return parts, unread, err
}

func (t *team) readerFor(inputs []input) *fieldReader {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.reader.reads(inputs) {
		t.reader = newFieldReader(t.reader.source, t.reader.inputs, inputs)
	}
	return t.reader
}

// mayMeet returns the rows that meet `where`, or for which it fails or cannot be decided here, in any order.
func (x *Expressions) mayMeet(f *fields) []int32 {
	if x.where == nil {
		rows := f.rows
		for k := range x.selector.conditions {
			rows = x.selector.conditions[k].mayMeet(f, rows)
		}
		return rows
	}
	var rows []int32
	for _, g := range f.groupsFor(x.where) {
		p := x.where.programFor(g)
		if p.failure != "" {
			rows = append(rows, g.rows...)
			continue
		}
		values, failures := p.Eval(g.arrays, len(g.rows))
		met := values.(*array.Boolean)
		for at, i := range g.rows {
			if met.Value(at) && met.IsValid(at) {
				rows = append(rows, i)
			}
		}
		for _, failure := range failures {
			rows = append(rows, g.rows[failure.Row])
		}
		values.Release()
	}
	return rows
}

func (c *condition) mayMeet(f *fields, rows []int32) (kept []int32) {
	v := f.vector(c.input)
	tests := make([]func(at int) bool, len(v.Parts))
	for part := range v.Parts {
		tests[part] = c.test(&v.Parts[part])
	}
	for _, i := range rows {
		if cell := v.Cells[i]; tests[cell.Part](int(cell.At)) {
			kept = append(kept, i)
		}
	}
	return kept
}

// test returns a function that reports whether a value may meet the condition.
func (c *condition) test(values *decode.Values) func(at int) bool {
	meets := func(note func(*decode.Verdict)) bool {
		var verdict decode.Verdict
		note(&verdict)
		return c.alone.Keeps(verdict)
	}
	var test func(at int) bool
	switch a := values.Array.(type) {
	case nil:
		return func(int) bool { return c.Null || values.Failure != "" }
	case *array.String:
		if test = func(at int) bool { return slices.Contains(c.Values, a.Value(at)) }; c.set != nil {
			test = func(at int) bool { return c.set[a.Value(at)] }
		}
	case *array.Boolean:
		yes, no := meets(func(v *decode.Verdict) { v.Bool(c.rules, true) }), meets(func(v *decode.Verdict) { v.Bool(c.rules, false) })
		test = func(at int) bool { return a.Value(at) && yes || !a.Value(at) && no }
	case *array.Int64:
		test = mayEqual(c, a.Int64Values())
	case *array.Int32:
		test = mayEqual(c, a.Int32Values())
	}
	switch {
	case test == nil || values.Type.SQL.JSON:
		return func(int) bool { return true }
	case values.Array.NullN() == 0:
		return test
	}
	return func(at int) bool { return values.Array.IsNull(at) && c.Null || values.Array.IsValid(at) && test(at) }
}

// mayEqual compares as doubles, so it may accept a large integer that only nearly equals one of the values.
func mayEqual[T int32 | int64](c *condition, values []T) func(at int) bool {
	var numbers []float64
	for _, value := range c.Values {
		if number, err := strconv.ParseFloat(value, 64); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return func(at int) bool { _, found := slices.BinarySearch(numbers, float64(values[at])); return found }
}

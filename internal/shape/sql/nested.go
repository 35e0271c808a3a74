package sql

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

var nestedFunctions = map[string]function{
	"[]":            site.subscript,
	"list_contains": overloaded(listContains...),
	"to_json": taking(1, 1, func(s site, args []*node) *node {
		if !canBeJSON(args[0].t) {
			refuse(s.at, "to_json does not take %s", args[0].t)
		}
		return s.apply(jsonType, toJSON(args[0].t), args...)
	}),
	"json_extract_string": taking(2, 2, site.extractString),
}

// elements returns the range of a list's or a map's entries in the array that holds them.
func (n nested) elements() (start, end int64) { return n.array.(array.ListLike).ValueOffsets(n.index) }

func listLength(_ *frame, list nested) int64 {
	start, end := list.elements()
	return end - start
}

// subscript binds a[b] and a.b.
func (s site) subscript(args []*node) *node {
	whole, key := args[0], args[1]
	switch t := whole.t; {
	case t == unknownType:
		return open(s.at)
	case t == nullType:
		return whole
	case t.kind == structKind:
		return s.field(whole, key)
	case t.kind == mapKind:
		return s.once(whole, func(whole *node) *node {
			return s.apply(t.parts[1], gather(func(f *frame, m nested) (arrow.Array, int64) {
				return m.array.(*array.Map).Items(), arg[int64](f, 1)
			}), whole, s.search(whole, key))
		})
	case t.kind == jsonKind:
		return s.jsonSubscript(whole, key)
	case t.kind != listKind && (t.kind != varcharKind || key.isStringLiteral()):
		refuse(s.at, "a value of type %s has no fields or elements; json_extract_string reads text that holds JSON", t)
	case castCost(key, bigintType) == impossible:
		refuse(key.at, "an index must be an integer, not %s", key.t)
	case t.kind == varcharKind:
		return s.apply(varcharType, binary(character), whole, s.coerce(key, bigintType))
	}
	return s.apply(whole.t.parts[0], gather(func(f *frame, list nested) (arrow.Array, int64) {
		start, end := list.elements()
		switch position := arg[int64](f, 1); {
		case position > 0 && position <= end-start:
			return list.array.(array.ListLike).ListValues(), start + position - 1
		case position < 0 && position >= start-end:
			return list.array.(array.ListLike).ListValues(), end + position
		}
		return nil, 0
	}), whole, s.coerce(key, bigintType))
}

// gather makes a kernel of a function that finds a part of its first argument, or returns a nil array or a negative index.
func gather(find func(*frame, nested) (arrow.Array, int64)) kernel {
	return func(f *frame, rows []int32) {
		for _, f.row = range rows {
			if a, index := find(f, arg[nested](f, 0)); a == nil || index < 0 {
				f.null()
			} else {
				f.out.loadOne(f.row, a, int(index))
			}
		}
	}
}

func (s site) field(whole, key *node) *node {
	if key.constant == nil || key.t != varcharType || key.isNull() {
		refuse(key.at, "a struct's field needs a constant name, as in a.b")
	}
	name, fields := values[string](key.constant)[0], whole.t.arrow.(*arrow.StructType).Fields()
	i := slices.IndexFunc(fields, func(f arrow.Field) bool { return f.Name == name })
	if i < 0 {
		i = slices.IndexFunc(fields, func(f arrow.Field) bool { return strings.EqualFold(f.Name, name) })
	}
	if i < 0 {
		return missing(s.at)
	}
	return s.apply(whole.t.parts[i], gather(func(_ *frame, record nested) (arrow.Array, int64) {
		return record.array.(*array.Struct).Field(i), int64(record.index)
	}), whole)
}

var listContains = []overload{
	{[]*dataType{anyListType, anyType}, site.hasElement, booleanType},
	{[]*dataType{looseJSONType, anyType}, site.hasElement, booleanType},
}

func (s site) hasElement(args []*node) *node {
	return s.apply(booleanType, unary(func(_ *frame, index int64) int64 { return truth(index >= 0) }), s.search(args[0], args[1]))
}

// search returns where the first of a list's elements or a map's keys equals wanted, as an index that is negative if none does.
// It compares all rows' first elements, then the second ones of the rows that are left, and so on.
func (s site) search(whole, wanted *node) *node {
	t, next := looseType, nextJSONElement
	if whole.t.kind != jsonKind {
		t, next = whole.t.parts[0], nextElement
	}
	candidate := s.node(s.at, t, func(*frame, []int32) {})
	common := s.commonType(forOrder, candidate, wanted)
	if common == unknownType {
		return open(s.at)
	}
	held := s.node(s.at, common, func(*frame, []int32) {})
	// A JSON array may mix types, and an element of another type is simply not the one wanted.
	matches := s.compare(equal, s.cast(s.at, candidate, common, t.loose), held)
	return s.apply(bigintType, func(f *frame, rows []int32) {
		f.frame(held).out = *f.args[1]
		positions, element := values[int64](&f.out), &f.frame(candidate).out
		for _, row := range rows {
			positions[row] = -1
		}
		for len(rows) > 0 {
			left := f.lists[1][:0]
			for _, f.row = range rows {
				if positions[f.row] = next(f, positions[f.row], element); positions[f.row] >= 0 {
					left = append(left, f.row)
				}
			}
			v := matches.eval(f.run, left)
			rows = slices.DeleteFunc(left, func(row int32) bool { return !v.isNull(row) && values[int64](v)[row&v.mask] != 0 })
		}
	}, whole, s.coerce(wanted, common))
}

// nextElement loads the element or key after the one at index, or the first if index is negative. It returns its index, or -1.
func nextElement(f *frame, index int64, element *vector) int64 {
	whole := arg[nested](f, 0)
	start, end := whole.elements()
	if index = max(index+1, start); index == end {
		return -1
	}
	source := whole.array.(array.ListLike).ListValues()
	if m, ok := whole.array.(*array.Map); ok {
		source = m.Keys()
	}
	element.loadOne(f.row, source, int(index))
	return index
}

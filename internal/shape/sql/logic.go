package sql

import "slices"

// The functions here evaluate an argument only for the rows that need it, so no other row can fail in it.
var logicFunctions = map[string]function{
	"and": func(s site, args []*node) *node { return s.connect(0, args...) },
	"or":  func(s site, args []*node) *node { return s.connect(1, args...) },
	"not": func(s site, args []*node) *node {
		return s.strict(s.at, booleanType, unary(func(_ *frame, a int64) int64 { return 1 - a }), s.condition(args[0]))
	},
	"is null":  func(s site, args []*node) *node { return s.isNull(args[0]) },
	"case":     site.choose,
	"if":       taking(3, 3, site.choose),
	"case of":  site.chooseByValue,
	"coalesce": taking(1, unlimited, site.coalesce),
	"ifnull":   taking(2, 2, site.coalesce),
	"nullif": taking(2, 2, func(s site, args []*node) *node {
		return s.once(args[0], func(value *node) *node {
			return s.choose([]*node{s.compare(equal, value, args[1]), nullOf(s.at, nullType), value})
		})
	}),
}

func (s site) isNull(n *node) *node {
	return s.lenient(s.at, booleanType, each(func(f *frame) int64 { return truth(f.args[0].isNull(f.row)) }), n)
}

// split returns the rows in which a boolean has the value, and the others. It has no branch that the data could mislead.
func (f *frame) split(v *vector, value int64, rows []int32) (with, others []int32) {
	with, others = f.lists[1], f.lists[0]
	in, null, mask, count := values[int64](v), v.null, v.mask, 0
	for i, row := range rows {
		with[count], others[i-count] = row, row
		count += int(truth(in[row&mask] == value) &^ truth(null[row&mask]))
	}
	return with[:count], others[:len(rows)-count]
}

// connect binds AND, which the value 0 decides, or OR, which 1 decides.
func (s site) connect(deciding int64, terms ...*node) *node {
	s.coerceAll(terms, booleanType)
	return s.node(s.at, booleanType, func(f *frame, rows []int32) {
		out, null := values[int64](&f.out), f.out.null
		clear(null[:f.rows])
		for _, term := range terms {
			v := term.eval(f.run, rows)
			decided, undecided := f.split(v, deciding, rows)
			for _, row := range decided {
				out[row], null[row] = deciding, false
			}
			for _, row := range undecided {
				out[row], null[row] = 1-deciding, null[row] || v.isNull(row)
			}
			if rows = undecided; len(rows) == 0 {
				return
			}
		}
	}, terms...)
}

// connectAll is connect for IN and BETWEEN, which evaluate every term.
func (s site) connectAll(deciding int64, terms ...*node) *node {
	return s.lenient(s.at, booleanType, each(func(f *frame) int64 {
		for i, term := range f.args {
			if term.isNull(f.row) {
				f.null()
			} else if arg[int64](f, i) == deciding {
				f.out.null[f.row] = false
				return deciding
			}
		}
		return 1 - deciding
	}), terms...)
}

// choose binds CASE. It takes pairs of a condition and a result, and then the result of ELSE.
func (s site) choose(args []*node) *node {
	var conditions []*node
	results := []*node{args[len(args)-1]}
	for i := 0; i+1 < len(args); i += 2 {
		conditions, results = append(conditions, s.condition(args[i])), append(results, args[i+1])
	}
	t := s.unify(forChoice, results)
	if t == unknownType {
		return open(s.at)
	}
	return s.node(s.at, t, func(f *frame, rows []int32) {
		for i, condition := range conditions {
			chosen, others := f.split(condition.eval(f.run, rows), 1, rows)
			if len(chosen) > 0 {
				f.out.copyRows(results[i+1].eval(f.run, chosen), chosen)
			}
			if rows = others; len(rows) == 0 {
				return
			}
		}
		f.out.copyRows(results[0].eval(f.run, rows), rows)
	}, slices.Concat(conditions, results)...)
}

// chooseByValue binds CASE x WHEN.
func (s site) chooseByValue(args []*node) *node {
	return s.once(args[0], func(value *node) *node {
		for i := 1; i+1 < len(args); i += 2 {
			args[i] = s.compare(equal, value, args[i])
		}
		return s.choose(args[1:])
	})
}

func (s site) coalesce(args []*node) *node {
	t := s.unify(forChoice, args)
	if t == unknownType {
		return open(s.at)
	}
	return s.node(s.at, t, func(f *frame, rows []int32) {
		for _, arg := range args {
			f.out.copyRows(arg.eval(f.run, rows), rows)
			nulls := f.lists[0][:0]
			for _, row := range rows {
				if f.out.null[row] {
					nulls = append(nulls, row)
				}
			}
			if rows = nulls; len(rows) == 0 {
				return
			}
		}
	}, args...)
}

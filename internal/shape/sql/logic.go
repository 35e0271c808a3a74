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

// connect binds AND, which the value 0 decides, or OR, which 1 decides.
func (s site) connect(deciding int64, terms ...*node) *node {
	for i, term := range terms {
		terms[i] = s.condition(term)
	}
	return s.node(s.at, booleanType, func(f *frame, rows []int32) {
		out := values[int64](&f.out)
		for _, row := range rows {
			out[row], f.out.null[row] = 1-deciding, false
		}
		for _, term := range terms {
			v, undecided := term.eval(f.run, rows), f.lists[0][:0]
			in := values[int64](v)
			for _, row := range rows {
				if null := v.isNull(row); !null && in[row&v.mask] == deciding {
					out[row], f.out.null[row] = deciding, false
				} else {
					f.out.null[row] = f.out.null[row] || null
					undecided = append(undecided, row)
				}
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
			v, others, chosen := condition.eval(f.run, rows), f.lists[0][:0], f.lists[1][:0]
			in := values[int64](v)
			for _, row := range rows {
				if !v.isNull(row) && in[row&v.mask] != 0 {
					chosen = append(chosen, row)
				} else {
					others = append(others, row)
				}
			}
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

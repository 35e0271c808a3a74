package sql

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// site is a call that is being bound.
type site struct {
	*binder
	at   int
	name string
}

// function binds a call of a function or an operator.
type function func(s site, args []*node) *node

var functions = map[string]function{}

func init() {
	for _, group := range []map[string]function{
		logicFunctions, comparisons, numberFunctions, textFunctions, patternFunctions, timeFunctions, nestedFunctions,
	} {
		maps.Copy(functions, group)
	}
	for alias, name := range map[string]string{"len": "length", "substr": "substring", "ceiling": "ceil"} {
		functions[alias] = functions[name]
	}
}

// functionNames lists the names that a call can have.
func functionNames() []string {
	names := append(sortedKeys(functions), "header")
	return slices.DeleteFunc(names, func(name string) bool { return quoteName(name) != name })
}

// apply returns a call that is null where an argument is. As in DuckDB, a constant null spares it the other arguments.
func (s site) apply(result *dataType, compute kernel, args ...*node) *node {
	if slices.ContainsFunc(args, (*node).isNull) {
		return nullOf(s.at, result)
	}
	return s.strict(s.at, result, compute, args...)
}

// constantArg returns the value of an argument that must be the same for all records.
func constantArg[T any](s site, n *node, what string) T {
	if n.constant == nil || n.isNull() {
		refuse(n.at, "the %s of %s must be a constant, and not NULL", what, s.name)
	}
	return values[T](n.constant)[0]
}

// taking returns fn, which needs from least to most arguments.
func taking(least, most int, fn function) function {
	return func(s site, args []*node) *node {
		switch n := len(args); {
		case n >= least && n <= most:
		case least == most:
			refuse(s.at, "%s takes %s, not %d", s.name, arguments(least), n)
		case n < least:
			refuse(s.at, "%s takes at least %s, not %d", s.name, arguments(least), n)
		default:
			refuse(s.at, "%s takes at most %s, not %d", s.name, arguments(most), n)
		}
		return fn(s, args)
	}
}

func arguments(n int) string {
	if n == 1 {
		return "1 argument"
	}
	return strconv.Itoa(n) + " arguments"
}

const unlimited = math.MaxInt

// overload is one of a function's signatures. bind gets arguments that have been cast to params.
type overload struct {
	params []*dataType
	bind   function
	result *dataType // nil if it depends on the arguments
}

// with returns the overload that bind makes for these parameters.
func with(bind function, params ...*dataType) overload { return overload{params: params, bind: bind} }

// gives returns the overload that a kernel computes.
func gives(result *dataType, compute kernel, params ...*dataType) overload {
	return overload{params, func(s site, args []*node) *node { return s.apply(result, compute, args...) }, result}
}

// optional returns o, and its forms without up to n of its last parameters.
func optional(n int, o overload) []overload {
	var forms []overload
	for ; n >= 0; n-- {
		forms = append(forms, overload{o.params[:len(o.params)-n], o.bind, o.result})
	}
	return forms
}

// overloaded returns the function that binds the overload to which its arguments are cast most cheaply.
func overloaded(overloads ...overload) function {
	least, most := unlimited, 0
	for _, o := range overloads {
		least, most = min(least, len(o.params)), max(most, len(o.params))
	}
	return taking(least, most, func(s site, args []*node) *node {
		fitting := slices.DeleteFunc(slices.Clone(overloads), func(o overload) bool { return o.cost(args) >= impossible })
		if len(fitting) == 0 {
			s.refuseArguments(overloads, args)
		}
		slices.SortStableFunc(fitting, func(a, b overload) int { return a.cost(args) - b.cost(args) })
		if slices.ContainsFunc(args, func(n *node) bool { return n.t.kind <= nullKind }) {
			return s.bindUntyped(fitting, args)
		}
		return s.bindOverload(fitting[0], args)
	})
}

func (o overload) cost(args []*node) (sum int) {
	if len(args) != len(o.params) {
		return impossible
	}
	for i, arg := range args {
		sum = min(sum+castCost(arg, o.params[i]), impossible)
	}
	return sum
}

func (s site) bindOverload(o overload, args []*node) *node {
	cast := make([]*node, len(args))
	for i, arg := range args {
		switch param := o.params[i]; {
		case param.arrow != nil:
			cast[i] = s.coerce(arg, param)
		case arg.t == unknownType:
			return &node{t: cmp.Or(o.result, unknownType), at: s.at}
		case arg.t == nullType && param != anyType:
			return nullOf(s.at, cmp.Or(o.result, nullType))
		default:
			cast[i] = arg
		}
	}
	return o.bind(s, cast)
}

// bindUntyped binds a call with an argument that is unknown or NULL. The result has a type only if all overloads agree on it.
func (s site) bindUntyped(overloads []overload, args []*node) *node {
	var results []*node
	var mistakes []*mistake
	for _, o := range overloads {
		mistakes = append(mistakes, attempt(func() { results = append(results, s.bindOverload(o, args)) }))
	}
	switch {
	case len(results) == 0:
		panic(mistakes[0])
	case !slices.ContainsFunc(results, func(n *node) bool { return !n.t.is(results[0].t) }):
		return results[0]
	case s.checking && slices.ContainsFunc(args, func(n *node) bool { return n.t == unknownType }):
		return open(s.at)
	}
	return nullOf(s.at, nullType)
}

func (s site) refuseArguments(overloads []overload, args []*node) {
	list := func(types []*dataType) string {
		names := make([]string, len(types))
		for i, t := range types {
			names[i] = t.name
		}
		return strings.Join(names, ", ")
	}
	given := make([]*dataType, len(args))
	for i, arg := range args {
		given[i] = arg.t
	}
	if wordLength(s.name) == 0 {
		refuse(s.at, "the operator %s does not take (%s); use CAST, or || to join text", s.name, list(given))
	}
	var forms []string
	for _, o := range overloads {
		if form := "(" + list(o.params) + ")"; !slices.Contains(forms, form) {
			forms = append(forms, form)
		}
	}
	refuse(s.at, "%s takes %s, not (%s); use CAST", s.name, strings.Join(forms, " or "), list(given))
}

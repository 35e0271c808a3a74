package sql

// This file decides the casts that an expression does not spell out.

const impossible = 1 << 20

// castCost ranks the implicit casts of an argument as DuckDB does. It returns impossible if there is none.
func castCost(n *node, to *dataType) int {
	from := n.t
	switch {
	case from.kind <= nullKind, to == anyType, from.kind == to.kind && from.loose == to.loose:
		return 0
	case to == looseJSONType || to == anyDecimalType && !from.kind.isInteger() || to.kind.isNested():
		return impossible
	case from.kind.isText() && to.kind.isText():
		return 1
	case from.loose || n.isStringLiteral():
		// Text goes to the type that loses least of what it may hold.
		switch to {
		case doubleType:
			return 10
		case bigintType:
			return 200
		case timestamptzType:
			return 300
		}
		return 600
	case n.literal && to.kind.isInteger() && to.holds(values[int64](n.constant)[0]):
		return wideningCost(to.kind) - 90
	case widens(from.kind, to.kind) || from.kind == timestampNsKind && to.kind == timestampKind:
		return wideningCost(to.kind)
	}
	return impossible
}

func wideningCost(to kind) int {
	switch to {
	case bigintKind:
		return 101
	case integerKind:
		return 102
	case doubleKind:
		return 104
	case decimalKind:
		return 105
	case timestampKind:
		return 120
	case timestamptzKind:
		return 123
	}
	return 125
}

func widens(from, to kind) bool {
	return from < to && (from.isNumber() && to.isNumber() || from.isInstant() && to.isInstant() && from != timestampNsKind)
}

// purpose says what values need a common type for. Each allows more than the one before.
type purpose uint8

const (
	forChoice  purpose = iota // CASE and coalesce
	forExtreme                // least and greatest
	forOrder
	forEquality
)

// unify casts the nodes to one type, which it returns.
func (s site) unify(p purpose, nodes []*node) *dataType {
	t := s.commonType(p, nodes...)
	if t != unknownType {
		s.coerceAll(nodes, t)
	}
	return t
}

func (s site) commonType(p purpose, nodes ...*node) *dataType {
	for _, n := range nodes {
		if n.t == unknownType {
			return unknownType
		}
	}
	common := nodes[0]
	for _, n := range nodes[1:] {
		t := commonOfTwo(p, common, n)
		if t == nil {
			refuse(s.at, "cannot mix %s and %s; use CAST", common.t, n.t)
		}
		common = &node{t: t, missing: common.missing && n.missing}
	}
	if p != forChoice && common.t.kind.isNested() {
		refuse(s.at, "cannot compare values of type %s; compare their parts, or to_json of each", common.t)
	}
	if p != forChoice && common.t.loose {
		return looseType
	}
	return common.t
}

// commonOfTwo returns nil if there is no common type.
func commonOfTwo(p purpose, a, b *node) *dataType {
	if a.t.kind > b.t.kind || a.t.kind == b.t.kind && a.t.loose {
		a, b = b, a
	}
	x, y := a.t, b.t
	switch {
	case a.missing && b.isStringLiteral():
		return looseType // as it would be if the field were there
	case x.is(y) || x == nullType:
		return y
	case y.loose:
		return besideLoose(p, a)
	case x.loose:
		return besideLoose(p, b)
	case a.isStringLiteral() && !y.kind.isNested(), x.kind == varcharKind && y.kind == jsonKind:
		return y
	case b.isStringLiteral():
		return x
	case x.kind.isInteger() && y.kind.isInteger() && b.literal && !a.literal && x.holds(values[int64](b.constant)[0]):
		return x
	case x.kind.isNumber() && y.kind == decimalKind:
		return commonDecimal(p, x, y)
	case x.kind.isInstant() && y.kind == timestamptzKind && (x.kind != timestampNsKind || p == forEquality):
		return timestamptzType
	case widens(x.kind, y.kind), x == booleanType && (y.kind.isInteger() || y.kind.isNumber() && p == forEquality):
		return y
	case p == forEquality && y.kind == varcharKind:
		return x
	case p == forEquality && x.kind == varcharKind && !y.kind.isNested():
		return y
	}
	return nil
}

// besideLoose returns the type that loose text shares with n. DuckDB would cast a string literal to n's own type, and find
// '0.4' > 0 false. A record's values must not be rounded so, and get a type with room for a fraction or a time of day.
func besideLoose(p purpose, n *node) *dataType {
	switch t := n.t; {
	case t.loose || n.isStringLiteral():
		return looseType
	case t.kind.isInteger() && p == forChoice && !n.literal:
		return looseType // as for an ID that is a number in one field and text in another
	case t.kind.isFloat(), t.kind.isNumber() && p < forOrder:
		return doubleType
	case t.kind.isNumber():
		return decimalOf(maxPrecision, max(t.scale, min(18, maxPrecision-t.precision+t.scale)))
	case t.kind.isInstant() && !t.countsNanos():
		return timestamptzType
	case t.kind.isNested():
		return nil
	default:
		return t
	}
}

func commonDecimal(p purpose, x, y *dataType) *dataType {
	whole, scale := max(x.precision-x.scale, y.precision-y.scale), max(x.scale, y.scale)
	if p < forOrder && x.kind == decimalKind {
		scale = min(scale, maxPrecision-whole)
	}
	return decimalOf(min(whole+scale, maxPrecision), scale)
}

// coerce is a cast that the expression does not spell out. It fails where loose text would lose digits.
func (b *binder) coerce(n *node, to *dataType) *node {
	switch from := n.t; {
	case from == looseJSONType && to.kind != jsonKind:
		return b.coerce(b.cast(n.at, n, looseType, false), to)
	case from == looseType && to.kind.isInteger():
		return b.strict(n.at, to, unary(func(f *frame, text string) int64 {
			value, ok := parseInteger(text, to)
			f.check(ok && isWhole(text), "the text is not a whole number, or is too large")
			return value
		}), n)
	case from == looseType && to == doubleType:
		return b.strict(n.at, to, unary(func(f *frame, text string) float64 {
			value, ok := parseFloat(text, 64)
			if f.check(ok, "the text is not a number") {
				f.check(!losesDigits(text, value), "the text is an integer with more digits than a DOUBLE holds; CAST it to BIGINT or DECIMAL")
			}
			return value
		}), n)
	}
	return b.cast(n.at, n, to, false)
}

// coerceAll replaces the nodes in their slice.
func (b *binder) coerceAll(nodes []*node, to *dataType) []*node {
	for i, n := range nodes {
		nodes[i] = b.coerce(n, to)
	}
	return nodes
}

func (b *binder) condition(n *node) *node { return b.coerce(n, booleanType) }

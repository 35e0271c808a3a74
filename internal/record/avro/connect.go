package avro

import "ingest/internal/record/decode"

// connect applies the logical type that Kafka Connect's converter has noted in the schema of a primitive or a record.
// It reports whether there is one that fits.
func (p *parser) connect(n *node, s object) bool {
	name, _ := s["connect.name"].(string)
	if name == "" {
		name = n.name // a record has it as its own, too
	}
	parameters, _ := s["connect.parameters"].(object)
	l := p.dialect.Logical(name, parameters)
	switch {
	case name == decode.JSONName && n.op == opString:
		n.typ.JSON = true
		return true
	case l == nil:
		return false
	case l.Encoding == decode.AsCount && n.op == opInt && l.PerSecond == 0:
		n.op = opDate
	case l.Encoding == decode.AsCount && (n.op == opInt || n.op == opLong) && l.PerSecond > 0:
		n.op, n.perSecond = opTime, l.PerSecond
		if l.IsTimestamp() {
			n.op = opTimestamp
		}
	case l.Encoding == decode.AsText && n.op == opString:
		n.op = opText
	case l.Encoding == decode.AsUnscaled && n.op == opBytes:
		n.op = opDecimal
	case l.Encoding == decode.AsScaled && n.hasFields("scale", "value") && n.parts[0].op == opInt && n.parts[1].op == opBytes:
		n.op = opScaled
	default:
		return false
	}
	n.connect, *n.typ = l, decode.Type{Primitive: l.Column}
	return true
}

func (n *node) hasFields(first, second string) bool {
	return n.op == opRecord && len(n.parts) == 2 && n.typ.Parts[0].Name == first && n.typ.Parts[1].Name == second
}

// isMapEntry reports whether an array of the record n stands for a map that Iceberg can store. Connect's converter
// writes a map as such an array unless its keys are strings.
func isMapEntry(n *node, s object) bool {
	return (n.name == "io.confluent.connect.avro.MapEntry" || s["connect.internal.type"] == "MapEntry") &&
		n.hasFields("key", "value") && n.parts[0].typ.Primitive != nil && !n.parts[0].empty
}

func (r *reader) connect(n *node, s *decode.Slot) {
	switch n.op {
	case opDate:
		r.Count(s, n.connect, r.int())
	case opText:
		r.LogicalText(s, n.connect, r.take(r.long()))
	case opDecimal:
		r.Unscaled(s, r.bytes(n), n.connect.Scale)
	case opScaled:
		scale := r.int()
		r.Unscaled(s, r.bytes(n.parts[1]), int(scale))
	default:
		r.Count(s, n.connect, r.long())
	}
}

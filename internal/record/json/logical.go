package json

import (
	"bytes"
	"encoding/base64"
	stdjson "encoding/json"
	"strconv"

	"github.com/apache/iceberg-go"

	"ingest/internal/record/decode"
)

// maxLogicalSize bounds a value that is rewritten. The longest decimal fits, in base64.
const maxLogicalSize = decode.MaxDecimalBytes * 3 / 2

// logical returns the form of a logical type of Kafka Connect or Debezium, or nil.
func (s *Schema) logical(name string, parameters map[string]any) *form {
	if name == decode.JSONName {
		s.hasJSON = true
		return &form{typ: &decode.Type{Primitive: iceberg.StringType{}, JSON: true}}
	}
	l := s.dialect.Logical(name, parameters)
	if l == nil {
		return nil
	}
	f := primitive(l.Column)
	switch l.Encoding {
	case decode.AsCount:
		f.plain = countConverter(l)
	case decode.AsText:
		f.plain = textConverter(l)
		s.hasTimes = s.hasTimes || l.Column == iceberg.TimestampTzType{}
	case decode.AsUnscaled:
		f.plain = unscaledConverter(l.Scale)
	case decode.AsScaled:
		f.plain = convertScaled
	}
	s.rewrites = true
	return f
}

// countConverter returns a converter from an integer date or time to text. Left as a number, a time near 1970 would be taken
// for seconds.
func countConverter(l *decode.Logical) converter {
	return func(out, value []byte) ([]byte, bool) {
		if value[0] == 'n' {
			return out, false
		}
		n, err := strconv.ParseInt(string(bytes.Trim(value, `"`)), 10, 64)
		if err != nil {
			return out, false
		}
		return append(l.AppendCount(append(out, '"'), n), '"'), true
	}
}

func textConverter(l *decode.Logical) converter {
	return func(out, value []byte) ([]byte, bool) {
		if value[0] != '"' {
			return out, false
		}
		text := value[1 : len(value)-1]
		if bytes.IndexByte(text, '\\') < 0 {
			return append(append(append(out, '"'), l.PlainText(text)...), '"'), true
		}
		var r reader
		text, ok := r.unquote(value, escaped) // some writers escape the plus sign
		return decode.AppendQuoted(out, l.PlainText(text)), ok
	}
}

// unscaledConverter returns a converter from a decimal's two's complement digits, in base64, to a JSON number.
func unscaledConverter(scale int) converter {
	return func(out, value []byte) ([]byte, bool) {
		if value[0] != '"' {
			return out, false
		}
		b, err := base64.StdEncoding.AppendDecode(nil, value[1:len(value)-1])
		if err != nil {
			err = stdjson.Unmarshal(value, &b) // some writers escape the slash
		}
		if err != nil || len(b) == 0 {
			return out, false
		}
		return decode.AppendDecimal(out, b, scale), true
	}
}

// convertScaled converts Debezium's VariableScaleDecimal, an object of scale and value, to a JSON number.
func convertScaled(out, value []byte) ([]byte, bool) {
	var parts struct {
		Scale *int32
		Value []byte
	}
	if value[0] != '{' || stdjson.Unmarshal(value, &parts) != nil || parts.Scale == nil || len(parts.Value) == 0 {
		return out, false
	}
	return decode.AppendDecimal(out, parts.Value, int(*parts.Scale)), true
}

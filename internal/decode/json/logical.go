package json

import (
	"bytes"
	"encoding/base64"
	stdjson "encoding/json"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
)

// maxLogicalSize bounds a value that is rewritten, since printing a long
// decimal takes more than linear time.
const maxLogicalSize = 64 << 10

// logical gives the form of one of Kafka Connect's logical types, or nil.
func logical(name string, parameters map[string]any) *form {
	var f *form
	switch name {
	case "org.apache.kafka.connect.data.Date":
		f = primitive(iceberg.DateType{})
		f.plain = counted(time.DateOnly, func(days int64) (time.Time, bool) {
			return time.Unix(days*24*60*60, 0), days == int64(int32(days))
		})
	case "org.apache.kafka.connect.data.Time":
		f = primitive(iceberg.TimeType{})
		f.plain = counted("15:04:05.999", func(millis int64) (time.Time, bool) {
			return time.UnixMilli(millis), millis >= 0 && millis < 24*60*60*1000
		})
	case "org.apache.kafka.connect.data.Timestamp":
		// As a number, a time near 1970 would be taken for seconds.
		f = primitive(iceberg.TimestampTzType{})
		f.plain = counted(time.RFC3339Nano, func(millis int64) (time.Time, bool) { return time.UnixMilli(millis), true })
	case "org.apache.kafka.connect.data.Decimal":
		if scale, ok := parameter(parameters, "scale"); ok {
			f = primitive(decimalColumn(parameters, scale))
			f.plain = unscaled(scale)
		}
	}
	return f
}

func parameter(parameters map[string]any, name string) (int, bool) {
	switch v := parameters[name].(type) {
	case string:
		n, err := strconv.ParseInt(v, 10, 32)
		return int(n), err == nil
	case float64:
		return int(v), v == float64(int32(v))
	}
	return 0, false
}

func decimalColumn(parameters map[string]any, scale int) iceberg.Type {
	const most = 38
	precision, ok := parameter(parameters, "connect.decimal.precision")
	if !ok || precision < 1 {
		precision = most
	} else if scale < 0 {
		precision -= scale
	}
	if precision = max(precision, scale); precision > most {
		return iceberg.StringType{}
	}
	return iceberg.DecimalTypeOf(precision, max(scale, 0))
}

// counted writes out an integer that stands for a time.
func counted(layout string, at func(int64) (time.Time, bool)) plainer {
	return func(out, value []byte) ([]byte, bool) {
		if value[0] == 'n' {
			return out, false
		}
		n, err := strconv.ParseInt(string(bytes.Trim(value, `"`)), 10, 64)
		t, ok := at(n)
		if err != nil || !ok {
			return out, false
		}
		return append(t.UTC().AppendFormat(append(out, '"'), layout), '"'), true
	}
}

// unscaled writes out a decimal that is a two's complement integer in base64.
func unscaled(scale int) plainer {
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
		n := new(big.Int).SetBytes(b)
		if b[0] >= 0x80 {
			n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))), n)
			out = append(out, '-')
		}
		const mostZeros = 100
		digits := n.String()
		switch {
		case scale == 0:
			return append(out, digits...), true
		case scale < 0 || scale > mostZeros:
			return strconv.AppendInt(append(append(out, digits...), 'E'), int64(-scale), 10), true
		}
		digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
		point := len(digits) - scale
		return append(append(append(out, digits[:point]...), '.'), digits[point:]...), true
	}
}

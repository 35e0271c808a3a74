package decode

import (
	"github.com/apache/arrow-go/v18/parquet/variant"
)

// AppendTo adds the number to a variant: as an integer or a decimal if one
// holds it exactly, and otherwise as a double.
func (n *Number) AppendTo(b *variant.Builder) Reason {
	var err error
	scale := max(-n.exponent, 0)
	if v, reason := n.int64(0); reason == OK && n.whole {
		err = b.AppendInt(v)
	} else if v, reason := n.decimal(maxDecimalDigits, scale); reason == OK && scale <= maxDecimalDigits {
		err = b.AppendDecimal16(uint8(scale), v)
	} else if v, reason := n.float64(); reason == OK {
		if n.roundsTo(v) {
			return Inexact
		}
		err = b.AppendFloat64(v)
	} else {
		return reason
	}
	if err != nil {
		return Mismatch
	}
	return OK
}

package decode

import (
	"strings"
	"time"
)

// monthNameLayouts are the common layouts that have a month's name and an unambiguous zone.
var monthNameLayouts = [...]string{
	"Mon, 2 Jan 2006 15:04:05 -0700", // RFC 1123
	"2 Jan 2006 15:04:05 -0700",      // the same, as mail may write it
	"Mon Jan _2 15:04:05 -0700 2006", // Java's Date, Ruby and date(1)
	"Mon Jan 2 2006 15:04:05 -0700",  // JavaScript's Date
	"2/Jan/2006:15:04:05 -0700",      // web servers' logs
	"2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2, 2006", "January 2, 2006",
}

// Of zone names, only these mean the same everywhere.
var zoneNames = strings.NewReplacer(" GMT+", " +", " GMT-", " -", " GMT", " +0000", " UTC", " +0000")

// parseMonthNameTime reads a time in one of monthNameLayouts.
func parseMonthNameTime(s []byte) (instant, bool) {
	if len(s) < 10 || len(s) > 100 {
		return instant{}, false
	}
	text := string(s)
	if before, _, ok := strings.Cut(text, " ("); ok && strings.HasSuffix(text, ")") {
		text = before // the zone's name, after its offset
	}
	text = zoneNames.Replace(text)
	if _, fraction, ok := strings.Cut(strings.ReplaceAll(text, ",", "."), ":"); ok {
		// time.Parse would cut off what is below a nanosecond.
		if _, digits, ok := strings.Cut(fraction, "."); ok && strings.IndexByte(digits, ' ') > 9 {
			return instant{}, false
		}
	}
	for _, layout := range monthNameLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			_, offset := t.Zone()
			return instant{seconds: t.Unix(), nanos: int64(t.Nanosecond()), shifted: offset != 0}, true
		}
	}
	return instant{}, false
}

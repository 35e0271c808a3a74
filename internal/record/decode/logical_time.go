package decode

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"
)

// PostgreSQL's names for its infinities. Each of Debezium's encodings of an infinity is first turned into one of
// these.
const (
	infinity      = "infinity"
	minusInfinity = "-infinity"
)

// Finite returns what f stores for an infinity, since Iceberg has none: 0001-01-01 or 9999-12-31, which Python's
// datetime and every engine can hold, or the limits of a nanosecond column. Other text is returned unchanged. So is an
// infinity in a key, where the substitute could be another row's key.
func (f *Field) Finite(text []byte) []byte {
	if string(text) != infinity && string(text) != minusInfinity || f.isKey() {
		return text
	}
	var ends [2]string
	switch {
	case f.Kind == Date:
		ends = [2]string{"0001-01-01", "9999-12-31"}
	case f.Kind != Timestamp:
		return text
	case f.scale == 9:
		ends = [2]string{"1677-09-21T00:12:43.145225", "2262-04-11T23:47:16.854775"}
	default:
		ends = [2]string{"0001-01-01T00:00:00", "9999-12-31T23:59:59.999999"}
	}
	if text[0] == '-' {
		return []byte(ends[0])
	}
	return []byte(ends[1])
}

// Debezium writes an infinite timestamp as the JDBC driver's stand-in, which is
// this far from 1970 if read as microseconds. It is sometimes read as milliseconds.
const (
	positiveInfinity = 9223372036825200000 / 1_000_000 // in seconds
	negativeInfinity = -9223372036832400000 / 1_000_000
)

// infiniteTime returns infinity or minusInfinity for those stand-ins and the times beyond them, which no column holds.
// Otherwise it returns "".
func infiniteTime(seconds int64) string {
	switch {
	case seconds >= positiveInfinity:
		return infinity
	case seconds <= negativeInfinity:
		return minusInfinity
	}
	return ""
}

// infiniteCount returns the word for a count that stands for an infinity, or "".
func (l *Logical) infiniteCount(n int64) string {
	switch {
	case l.meaning == calendarDay:
		return infiniteDay(n)
	case l.meaning != pointInTime:
		return ""
	case l.PerSecond == 1e9 && (n == math.MaxInt64 || n == math.MinInt64):
		return infiniteTime(n)
	}
	return infiniteTime(n / l.PerSecond)
}

func (l *Logical) timeAt(n int64) time.Time {
	return time.Unix(n/l.PerSecond, n%l.PerSecond*(1e9/l.PerSecond)).UTC()
}

// FiniteDays is how far from 1970 a date is sure to be no stand-in for infinity.
const FiniteDays = 600_000_000

// infiniteDay is infiniteTime for dates, whose stand-ins have overflowed 32 bits. The exact values come from streamed
// changes, which have two forms of positive infinity. The approximate ones come from a snapshot, where the driver's
// values depend on the connector's time zone.
func infiniteDay(days int64) string {
	near := func(day int32) bool { return int32(days) >= day-1 && int32(days) <= day+1 }
	switch {
	case days == -2147472692, days == 2146033979, near(-622191233):
		return infinity
	case days == -2147472691, near(-625821272):
		return minusInfinity
	}
	return ""
}

// AppendCount appends the text of a value that is written AsCount.
func (l *Logical) AppendCount(out []byte, n int64) []byte {
	switch word := l.infiniteCount(n); {
	case word != "":
		return append(out, word...)
	case l.meaning == calendarDay:
		if n != int64(int32(n)) {
			return fmt.Appendf(out, "day %d", n) // for the message: it is no date
		}
		return time.Unix(n*secondsPerDay, 0).UTC().AppendFormat(out, time.DateOnly)
	case l.meaning == pointInTime:
		return l.appendTime(out, l.timeAt(n))
	}
	size, perSecond := uint64(n), uint64(l.PerSecond)
	if n < 0 {
		out, size = append(out, '-'), -size
	}
	hours := size / perSecond / 3600
	if hours < 10 {
		out = append(out, '0')
	}
	rest := time.Unix(0, int64(size%(3600*perSecond)*(1e9/perSecond))).UTC()
	return rest.AppendFormat(strconv.AppendUint(out, hours, 10), ":04:05.999999999")
}

func (l *Logical) appendTime(out []byte, t time.Time) []byte {
	out = t.AppendFormat(out, time.RFC3339Nano)
	if l.zoneless {
		return out[:len(out)-1]
	}
	return out
}

// PlainText converts a value that is written AsText to the form that its column takes: without a spurious Z, and with
// Debezium's stand-ins turned into infinity or minusInfinity.
func (l *Logical) PlainText(text []byte) []byte {
	if l.zoneless {
		text = bytes.TrimSuffix(text, []byte("Z")) // Debezium gives them one all the same
	}
	if l.meaning != calendarDay && l.meaning != pointInTime || len(text) == 0 || text[0]-'0' <= 9 {
		return text
	}
	far, ok := parseRareTime(text)
	word := infiniteTime(far.seconds)
	if l.meaning == calendarDay {
		word = infiniteDay(far.seconds / secondsPerDay)
	}
	switch t := time.Unix(far.seconds, far.nanos).UTC(); {
	case !ok:
		return text
	case word != "":
		return []byte(word)
	case l.meaning == calendarDay:
		return t.AppendFormat(nil, time.DateOnly)
	default:
		return l.appendTime(nil, t)
	}
}

// parseRareTime reads a time with a month's name, or one whose year has a sign or more than four digits.
func parseRareTime(s []byte) (instant, bool) {
	const longest = 100
	if len(s) < len("+0000-00-00") || len(s) > longest {
		return parseMonthNameTime(s)
	}
	end := 1 + bytes.IndexByte(s[1:], '-')
	year, err := strconv.ParseInt(string(s[:end]), 10, 32)
	if end < len("+0000") || err != nil {
		return parseMonthNameTime(s)
	}
	// The calendar repeats itself every 400 years.
	const daysPerCycle = 146097
	t, ok := parseInstant(append(strconv.AppendInt(nil, 2000+year%400, 10), s[end:]...))
	t.seconds += (year/400 - 2000/400) * daysPerCycle * secondsPerDay
	return t, ok
}

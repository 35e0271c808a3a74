package decode

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"
)

// PostgreSQL's infinities become the ends of SQL's calendar, which Python's
// datetime and every engine can hold, or else the ends of a nanosecond column.
var (
	firstTime = time.Date(1, 1, 1, 0, 0, 0, 0, time.UTC)
	lastTime  = time.Date(9999, 12, 31, 23, 59, 59, 999_999_000, time.UTC)
	firstNano = time.UnixMicro(math.MinInt64 / 1000).UTC()
	lastNano  = time.UnixMicro(math.MaxInt64 / 1000).UTC()
)

// Debezium writes an infinite timestamp as the JDBC driver's stand-in, which is
// this far from 1970 if read as microseconds. It is sometimes read as milliseconds.
const (
	positiveInfinity = 9223372036825200000 / 1_000_000 // in seconds
	negativeInfinity = -9223372036832400000 / 1_000_000
)

// finite replaces those stand-ins, and the times beyond them, which no column holds.
func finite(seconds, nanos int64) time.Time {
	switch {
	case seconds >= positiveInfinity:
		return lastTime
	case seconds <= negativeInfinity:
		return firstTime
	}
	return time.Unix(seconds, nanos).UTC()
}

func (l *Logical) finiteTime(n int64) time.Time {
	switch {
	case l.PerSecond == 1e9 && n == math.MaxInt64:
		return lastNano
	case l.PerSecond == 1e9 && n == math.MinInt64:
		return firstNano
	}
	return finite(n/l.PerSecond, n%l.PerSecond*(1e9/l.PerSecond))
}

// FiniteDays is how far from 1970 a date is sure to be no stand-in for infinity.
const FiniteDays = 600_000_000

// finiteDay replaces the stand-ins for infinite dates, whose counts have overflowed
// 32 bits. The stream has the first of each sign, and positive infinity in two forms.
// A snapshot has the driver's, which depend on the connector's time zone.
func finiteDay(days int64) int64 {
	near := func(day int32) bool { return int32(days) >= day-1 && int32(days) <= day+1 }
	switch {
	case days == -2147472692, days == 2146033979, near(-622191233):
		return lastTime.Unix() / secondsPerDay
	case days == -2147472691, near(-625821272):
		return firstTime.Unix() / secondsPerDay
	}
	return days
}

// AppendCount appends the text of a value that is written AsCount.
func (l *Logical) AppendCount(out []byte, n int64) []byte {
	switch l.meaning {
	case calendarDay:
		if n = finiteDay(n); n != int64(int32(n)) {
			return fmt.Appendf(out, "day %d", n) // for the message: it is no date
		}
		return time.Unix(n*secondsPerDay, 0).UTC().AppendFormat(out, time.DateOnly)
	case pointInTime:
		return l.appendTime(out, l.finiteTime(n))
	case timeOfDay:
		if n == secondsPerDay*l.PerSecond {
			return append(out, "23:59:59.999999"...) // which no count of milliseconds gives
		}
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

// PlainText gives a value that is written AsText as its column takes it. That is
// the start of text, or else a stand-in for infinity.
func (l *Logical) PlainText(text []byte) []byte {
	if l.zoneless {
		text = bytes.TrimSuffix(text, []byte("Z")) // Debezium gives them one all the same
	}
	if l.meaning != calendarDay && l.meaning != pointInTime || len(text) == 0 || text[0]-'0' <= 9 {
		return text
	}
	var t time.Time
	switch far, ok := parseRareTime(text); {
	case string(text) == "infinity":
		t = lastTime
	case string(text) == "-infinity":
		t = firstTime
	case !ok:
		return text
	case l.meaning == calendarDay:
		t = time.Unix(finiteDay(far.seconds/secondsPerDay)*secondsPerDay, 0).UTC()
	default:
		t = finite(far.seconds, far.nanos)
	}
	if l.meaning == calendarDay {
		return t.AppendFormat(nil, time.DateOnly)
	}
	return l.appendTime(nil, t)
}

// parseRareTime reads a time in words, or one whose year has a sign or more than four digits.
func parseRareTime(s []byte) (instant, bool) {
	const longest = 100
	if len(s) < len("+0000-00-00") || len(s) > longest {
		return parseWordyTime(s)
	}
	end := 1 + bytes.IndexByte(s[1:], '-')
	year, err := strconv.ParseInt(string(s[:end]), 10, 32)
	if end < len("+0000") || err != nil {
		return parseWordyTime(s)
	}
	// The calendar repeats itself every 400 years.
	const daysPerCycle = 146097
	t, ok := parseInstant(append(strconv.AppendInt(nil, 2000+year%400, 10), s[end:]...))
	t.seconds += (year/400 - 2000/400) * daysPerCycle * secondsPerDay
	return t, ok
}

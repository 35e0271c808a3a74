package sql

import (
	"bytes"
	"strconv"
	"strings"
	"time"
)

// This file reads and writes times as DuckDB's casts do.

// cursor reads a text from its start. Once something is not as expected, bad stays set.
type cursor struct {
	rest string
	bad  bool
}

func (c *cursor) require(ok bool) { c.bad = c.bad || !ok }

func (c *cursor) accept(b byte) bool {
	found := c.rest != "" && c.rest[0] == b
	if found {
		c.rest = c.rest[1:]
	}
	return found
}

// acceptWord ignores case.
func (c *cursor) acceptWord(word string) bool {
	found := len(c.rest) >= len(word) && strings.EqualFold(c.rest[:len(word)], word)
	if found {
		c.rest = c.rest[len(word):]
	}
	return found
}

func (c *cursor) skipSpaces() {
	for c.rest != "" && isSpace(c.rest[0]) {
		c.rest = c.rest[1:]
	}
}

func (c *cursor) atDigit() bool { return c.rest != "" && isDigit(c.rest[0]) }

// number reads from one to most digits.
func (c *cursor) number(most int) (value int64) {
	n := 0
	for ; n < most && n < len(c.rest) && isDigit(c.rest[n]); n++ {
		value = value*10 + int64(c.rest[n]-'0')
	}
	c.require(n > 0)
	c.rest = c.rest[n:]
	return value
}

func (c *cursor) between(low, high int64, digits int) int64 {
	value := c.number(digits)
	c.require(value >= low && value <= high)
	return value
}

// nanos reads from one to most digits of a second's fraction.
func (c *cursor) nanos(most int) int64 {
	before := len(c.rest)
	value := c.number(most)
	return value * int64(powerOfTen(9-before+len(c.rest)).LowBits())
}

func (c *cursor) date() int64 {
	c.skipSpaces()
	negative := c.accept('-')
	year := c.number(9)
	if c.bad || c.rest == "" || strings.IndexByte(` -/\`, c.rest[0]) < 0 {
		c.bad = true
		return 0
	}
	separator := c.rest[0]
	c.accept(separator)
	month := c.number(2)
	c.require(c.accept(separator))
	day := c.number(2)
	if c.acceptWord(" (BC)") {
		c.require(!negative && year > 0)
		year = 1 - year
	} else if negative {
		year = -year
	}
	days, ok := daysOf(year, month, day)
	c.require(ok && !c.atDigit())
	return days
}

// clock reads a time of day, which may end after its hours' colon or its minutes if the text does.
func (c *cursor) clock() (micros, nanos int64) {
	c.skipSpaces()
	micros = c.between(0, 24, 9) * microsPerHour
	for _, unit := range [...]int64{microsPerMinute, microsPerSecond} {
		if c.rest == "" && unit == microsPerSecond {
			break
		}
		if c.require(c.accept(':')); c.rest != "" {
			micros += c.between(0, 59, 2) * unit
		}
	}
	if c.accept('.') && c.atDigit() {
		nanos = c.nanos(9)
		for c.atDigit() {
			c.rest = c.rest[1:]
		}
	}
	micros += nanos / 1000
	c.require(micros <= microsPerDay)
	return micros, nanos % 1000
}

// offset reads +HH, +HHMM, +HH:MM or +HH:MM:SS, and returns microseconds.
func (c *cursor) offset() (micros int64) {
	pair := func() bool { return len(c.rest) >= 2 && isDigit(c.rest[0]) && isDigit(c.rest[1]) }
	negative := c.accept('-')
	c.require((negative || c.accept('+')) && pair())
	micros = c.number(2) * microsPerHour
	if colons := c.accept(':'); pair() {
		if micros += c.number(2) * microsPerMinute; colons && c.accept(':') && pair() {
			micros += c.number(2) * microsPerSecond
		}
	}
	if negative {
		return -micros
	}
	return micros
}

func (c *cursor) zoneName() string {
	end := strings.IndexFunc(c.rest, func(r rune) bool {
		return !strings.ContainsRune("_/+-:", r) && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	})
	if end < 0 {
		end = len(c.rest)
	}
	name := c.rest[:end]
	c.rest = c.rest[end:]
	return name
}

// parseTime casts text to any type of time.
func parseTime(text string, t *dataType) (int64, bool) {
	c := cursor{rest: text}
	switch t {
	case dateType:
		days := c.date()
		return days, !c.bad
	case timeType:
		if micros, _ := c.clock(); !c.bad {
			return micros, true
		}
		micros, ok := parseTime(text, timestampType)
		return floorModulo(micros, microsPerDay), ok
	}
	var micros, nanos int64
	days := c.date()
	if c.rest != "" {
		_ = c.accept('T') || c.accept(' ')
		micros, nanos = c.clock()
	}
	zone := ""
	if c.accept(' ') {
		zone = c.zoneName()
	} else if c.rest != "" && !c.accept('Z') {
		if offset := c.offset(); t != timestampType { // DuckDB drops the offset there
			micros -= offset
		}
	}
	c.skipSpaces()
	value, ok := timestampOf(days, micros)
	if ok = ok && !c.bad && c.rest == ""; ok && zone != "" && !strings.EqualFold(zone, "UTC") {
		location := findZone(zone)
		if location == nil || t.kind != timestamptzKind {
			return 0, false
		}
		value, ok = fromLocal(value, location)
	}
	if ok && t.countsNanos() {
		if value, ok = multiply(value, 1000); ok {
			return add(value, nanos)
		}
	}
	return value, ok
}

// appendPadded appends a number that is not negative, with zeros before it up to width.
func appendPadded(b []byte, value, width int) []byte {
	if width == 2 && value < 100 {
		return append(b, byte('0'+value/10), byte('0'+value%10))
	}
	for limit := 10; width > 1; limit, width = limit*10, width-1 {
		if value < limit {
			b = append(b, '0')
		}
	}
	return strconv.AppendInt(b, int64(value), 10)
}

func appendTime(b []byte, value int64, t *dataType) []byte {
	if t == timeType && value == microsPerDay {
		return append(b, "24:00:00"...)
	}
	moment := toTime(value, t)
	if t != timeType {
		year, month, day := moment.Date()
		b = append(appendPadded(b, max(year, 1-year), 4), '-')
		b = appendPadded(append(appendPadded(b, int(month), 2), '-'), day, 2)
		if year < 1 {
			b = append(b, " (BC)"...)
		}
		if t == dateType {
			return b
		}
		b = append(b, ' ')
	}
	if b = moment.AppendFormat(b, time.TimeOnly); moment.Nanosecond() != 0 {
		b = bytes.TrimRight(appendPadded(append(b, '.'), moment.Nanosecond(), 9), "0")
	}
	if t.kind == timestamptzKind {
		b = append(b, "+00"...)
	}
	return b
}

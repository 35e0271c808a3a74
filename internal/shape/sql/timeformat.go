package sql

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// directive is a part of a format for strftime or strptime: a code such as %d, or else literal text.
type directive struct {
	code     byte
	unpadded bool // as in %-d
	literal  string
}

const (
	readCodes  = "aAbBdfgHIjmMnpSyYzZ"
	writeCodes = readCodes + "GuUVwW"
)

var shorthands = map[byte]string{'c': "%Y-%m-%d %H:%M:%S", 'x': "%Y-%m-%d", 'X': "%H:%M:%S", 'T': "%H:%M:%S", 'h': "%b"}

func (s site) formatArg(n *node, codes string) []directive {
	var directives []directive
	for format := constantArg[string](s, n, "format"); format != ""; {
		literal, rest, found := strings.Cut(format, "%")
		if literal != "" {
			directives = append(directives, directive{literal: literal})
		}
		if !found {
			break
		}
		rest, unpadded := strings.CutPrefix(rest, "-")
		if rest == "" {
			refuse(n.at, "the format ends with %%; write %%%% for that sign")
		}
		code := rest[0]
		switch format = rest[1:]; {
		case unpadded && strings.IndexByte("dHIjmMSy", code) >= 0, !unpadded && strings.IndexByte(codes, code) >= 0:
			directives = append(directives, directive{code: code, unpadded: unpadded})
		case !unpadded && code == '%':
			directives = append(directives, directive{literal: "%"})
		case !unpadded && shorthands[code] != "":
			directives = append(directives, s.formatArg(constantOf(n.at, varcharType, shorthands[code]), codes)...)
		default:
			refuse(n.at, "%s has no such code as %%%s; a format looks like '%%Y-%%m-%%d %%H:%%M:%%S'", s.name,
				strings.Repeat("-", int(truth(unpadded)))+rest[:skipCharacters(rest, 1)])
		}
	}
	return directives
}

func (s site) strftime(args []*node) *node {
	format, t := s.formatArg(args[1], writeCodes), args[0].t
	return s.apply(varcharType, unary(func(f *frame, value int64) string {
		b, moment := f.buffer(), toTime(value, t)
		for _, d := range format {
			if d.code == 'Z' && t == timestamptzType {
				b = append(b, "UTC"...)
			}
			b = d.write(b, moment)
		}
		return f.keep(b)
	}), args[0])
}

func (d directive) write(b []byte, t time.Time) []byte {
	value, width := 0, 2
	switch d.code {
	case 0, 'Z':
		return append(b, d.literal...)
	case 'z':
		return append(b, "+00"...)
	case 'a':
		return append(b, t.Weekday().String()[:3]...)
	case 'A':
		return append(b, t.Weekday().String()...)
	case 'b':
		return append(b, t.Month().String()[:3]...)
	case 'B':
		return append(b, t.Month().String()...)
	case 'p':
		return append(b, "AP"[t.Hour()/12], 'M')
	case 'Y':
		value, width = t.Year(), 4
	case 'G':
		value, _ = t.ISOWeek()
		width = 4
	case 'y':
		value = max(t.Year(), -t.Year()) % 100
	case 'm':
		value = int(t.Month())
	case 'd':
		value = t.Day()
	case 'j':
		value, width = t.YearDay(), 3
	case 'H':
		value = t.Hour()
	case 'I':
		value = (t.Hour()+11)%12 + 1
	case 'M':
		value = t.Minute()
	case 'S':
		value = t.Second()
	case 'g':
		value, width = t.Nanosecond()/1e6, 3
	case 'f':
		value, width = t.Nanosecond()/1e3, 6
	case 'n':
		value, width = t.Nanosecond(), 9
	case 'w':
		value, width = int(t.Weekday()), 1
	case 'u':
		value, width = (int(t.Weekday())+6)%7+1, 1
	case 'U':
		value = (t.YearDay() + 6 - int(t.Weekday())) / 7
	case 'W':
		value = (t.YearDay() + 6 - (int(t.Weekday())+6)%7) / 7
	case 'V':
		_, value = t.ISOWeek()
	}
	if d.unpadded || value < 0 {
		return strconv.AppendInt(b, int64(value), 10)
	}
	return appendPadded(b, value, width)
}

func (s site) strptime(args []*node) *node {
	format, t := s.formatArg(args[1], readCodes), timestampType
	has := func(code byte) bool {
		return slices.ContainsFunc(format, func(d directive) bool { return d.code == code })
	}
	if has('z') || has('Z') {
		t = timestamptzType
	} else if has('n') {
		t = timestampNsType
	}
	compute := checked("the text does not match the format, or is no valid time", func(text string) (int64, bool) {
		r := timeReader{cursor: cursor{rest: text}, year: 1900, month: 1, day: 1}
		r.skipSpaces()
		for _, d := range format {
			if r.read(d); r.bad {
				return 0, false
			}
		}
		r.skipSpaces()
		return r.result(t)
	})
	if s.name == "try_strptime" {
		compute = quietly(compute)
	}
	return s.apply(t, compute, args[0])
}

// timeReader collects what strptime finds.
type timeReader struct {
	cursor
	year, month, day, yearDay      int64
	hour, minute, second, fraction int64
	utcOffset                      int64
	hasDay, am, pm                 bool
	zone                           *time.Location
}

func (r *timeReader) read(d directive) {
	switch d.code {
	case 0:
		r.literal(d.literal)
	case 'Y':
		r.year = r.number(4)
	case 'y':
		r.year = 1969 + (r.number(2)+31)%100
	case 'm':
		r.month, r.hasDay = r.between(1, 12, 2), true
	case 'd':
		r.day, r.hasDay = r.between(1, 31, 2), true
	case 'j':
		r.yearDay = r.between(1, 366, 3)
	case 'H':
		r.hour = r.between(0, 23, 2)
	case 'I':
		r.hour = r.between(1, 12, 2)
	case 'M':
		r.minute = r.between(0, 59, 2)
	case 'S':
		r.second = r.between(0, 59, 2)
	case 'g':
		r.fraction = r.nanos(3)
	case 'f':
		r.fraction = r.nanos(6)
	case 'n':
		r.fraction = r.nanos(9)
	case 'a', 'A':
		r.name(7, d.code == 'a', func(i int) string { return time.Weekday(i).String() })
	case 'b', 'B':
		r.month = 1 + r.name(12, d.code == 'b', func(i int) string { return time.Month(i + 1).String() })
	case 'p':
		r.am = r.acceptWord("AM")
		r.pm = !r.am && r.acceptWord("PM")
		r.require(r.am || r.pm)
	case 'z':
		r.utcOffset = r.offset()
	case 'Z':
		r.skipSpaces()
		r.zone = findZone(r.zoneName())
		r.require(r.zone != nil)
	}
}

// literal lets any run of white space match any other.
func (r *timeReader) literal(text string) {
	for i := range len(text) {
		if !isSpace(text[i]) {
			r.require(r.accept(text[i]))
		} else if i == 0 || !isSpace(text[i-1]) {
			r.require(r.rest != "" && isSpace(r.rest[0]))
			r.skipSpaces()
		}
	}
}

// name reads one of count names, or its first three letters, and returns its index.
func (r *timeReader) name(count int, short bool, nameOf func(int) string) int64 {
	for i := range count {
		if name := nameOf(i); short && r.acceptWord(name[:3]) || !short && r.acceptWord(name) {
			return int64(i)
		}
	}
	r.bad = true
	return 0
}

func (r *timeReader) result(t *dataType) (int64, bool) {
	if r.am || r.pm {
		r.require(r.hour <= 12)
		r.hour = r.hour%12 + 12*truth(r.pm)
	}
	days, ok := daysOf(r.year, r.month, r.day)
	if r.yearDay > 0 && !r.hasDay {
		days, ok = daysOf(r.year, 1, 1)
		days += r.yearDay - 1
	}
	micros := days*microsPerDay + r.hour*microsPerHour + r.minute*microsPerMinute + r.second*microsPerSecond - r.utcOffset
	switch {
	case !ok || r.bad || r.rest != "":
		return 0, false
	case t == timestampNsType:
		nanos, ok := multiply(micros, 1000)
		nanos, fits := add(nanos, r.fraction)
		return nanos, ok && fits
	case r.zone != nil:
		return fromLocal(micros+(r.fraction+500)/1000, r.zone)
	}
	return micros + (r.fraction+500)/1000, true
}

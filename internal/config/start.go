package config

import (
	"errors"
	"strings"
	"time"
)

// Start is where a table with no recorded position begins to read. The zero
// value is the earliest record, by default rather than by the user's choice.
type Start struct {
	Explicit bool
	Latest   bool
	Time     time.Time // in UTC; zero unless a time was given
}

func (s Start) String() string {
	switch {
	case s.Latest:
		return "latest"
	case !s.Time.IsZero():
		return s.Time.Format(time.RFC3339Nano)
	}
	return "earliest"
}

// ParseStart reads "earliest", "latest" or a time: RFC 3339, or a date or date-time, which is taken as UTC.
// Its error is worded to follow the text, which the caller quotes.
func ParseStart(s string) (Start, error) {
	s = strings.ToUpper(strings.TrimSpace(s))
	if s == "EARLIEST" || s == "LATEST" {
		return Start{Explicit: true, Latest: s == "LATEST"}, nil
	}
	s = strings.ReplaceAll(s, "/", "-") // a date still has to start with its year
	s = strings.Replace(strings.TrimSuffix(s, " UTC"), " ", "T", 1)
	for _, clock := range []string{"", "T15:04", "T15:04:05"} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700"} {
			t, err := time.Parse(time.DateOnly+clock+zone, s)
			if err != nil || clock == "" && zone != "" {
				continue
			}
			// Kafka reads the timestamps -1 and -2 as "latest" and "earliest".
			if t.Unix() < 0 {
				return Start{}, errors.New("is before 1970, where Kafka's timestamps begin; use earliest")
			}
			return Start{Explicit: true, Time: t.UTC()}, nil
		}
	}
	return Start{}, errors.New("is not earliest, latest or a time such as 2026-03-01 or 2026-03-01T08:00:00Z")
}

package deadletter

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"time"

	"ingest/internal/record/decode"
)

// maxCauses bounds the causes that name a field: records can invent fields without end.
const maxCauses = 100

// Cause is the letters that failed for one reason, at one field.
type Cause struct {
	Reason string `json:"reason"`
	Field  string `json:"field,omitempty"`
	Count  int64  `json:"count"`
	// First and Last are the extremes of the records' Kafka timestamps.
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
	Example Example   `json:"example"`
}

// Example is the newest letter of a Cause.
type Example struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Error     string `json:"error"`
	// Value is the start of the record's value, as printable text.
	Value string `json:"value"`
}

// Causes groups letters, the commonest cause first.
type Causes []Cause

var namedField = regexp.MustCompile(`^field ("(?:[^"\\]|\\.)*")`)

// Add counts one letter.
func (c *Causes) Add(l Letter) {
	var field string
	if match := namedField.FindStringSubmatch(l.cause); match != nil {
		field, _ = strconv.Unquote(match[1]) // if it is not ours, there is no field
	}
	same := func(other Cause) bool { return other.Reason == l.reason && other.Field == field }
	i := slices.IndexFunc(*c, same)
	if i < 0 && len(*c) >= maxCauses {
		field = ""
		i = slices.IndexFunc(*c, same)
	}
	if i < 0 {
		i, *c = len(*c), append(*c, Cause{Reason: l.reason, Field: field, First: l.timestamp, Last: l.timestamp})
	}
	cause := &(*c)[i]
	if cause.Count++; l.timestamp.Before(cause.First) {
		cause.First = l.timestamp
	}
	if !l.timestamp.Before(cause.Last) {
		cause.Last, cause.Example = l.timestamp, Example{l.topic, l.partition, l.offset, l.cause, decode.Excerpt(l.value)}
	}
	if i > 0 && (*c)[i-1].Count < cause.Count {
		slices.SortStableFunc(*c, func(a, b Cause) int { return cmp.Compare(b.Count, a.Count) })
	}
}

// Count sums the letters of all causes.
func (c Causes) Count() (total int64) {
	for _, cause := range c {
		total += cause.Count
	}
	return total
}

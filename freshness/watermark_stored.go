package freshness

import (
	"encoding/json"
	"time"
)

// StoredVersion is the version of the form in which Watermark.Stored writes the partitions' state.
const StoredVersion = 1

// storedMarks is the stored form of the partitions' state. It is repeated in every retained snapshot,
// so to stay short it holds differences from the highest values, in arrays indexed by partition.
type storedMarks struct {
	Version int                         `json:"v"`
	Highest int64                       `json:"high"`  // Unix microseconds
	Heard   int64                       `json:"heard"` // Unix milliseconds
	Topics  map[string]storedTopicMarks `json:"topics"`
}

type storedTopicMarks struct {
	Behind []*int64 `json:"behind"`          // microseconds before Highest; null for no event time
	Silent []int64  `json:"silent"`          // milliseconds before Heard
	Again  []int64  `json:"again,omitempty"` // only while records are read again
}

// Stored returns Time in RFC 3339, and the partitions' state. Each is empty if there is none.
func (w Watermark) Stored() (at, partitions string) {
	if !w.Time.IsZero() {
		at = w.Time.UTC().Format(time.RFC3339Nano)
	}
	if len(w.topics) == 0 {
		return at, ""
	}
	out := storedMarks{Version: StoredVersion, Topics: make(map[string]storedTopicMarks, len(w.topics))}
	for _, marks := range w.topics {
		for _, m := range marks {
			out.Highest, out.Heard = max(out.Highest, m.highest.UnixMicro()), max(out.Heard, m.lastRead.UnixMilli())
		}
	}
	for topic, marks := range w.topics {
		st := storedTopicMarks{Behind: make([]*int64, len(marks)), Silent: make([]int64, len(marks))}
		for p, m := range marks {
			if !m.highest.IsZero() {
				st.Behind[p] = new(out.Highest - m.highest.UnixMicro())
			}
			st.Silent[p] = out.Heard - m.lastRead.UnixMilli()
			if m.excusedBelow > 0 {
				st.Again = append(append(st.Again, make([]int64, p-len(st.Again))...), m.excusedBelow)
			}
		}
		out.Topics[topic] = st
	}
	text, _ := json.Marshal(out) // strings and integers always marshal
	return at, string(text)
}

// ParseWatermark reads what Stored returned. What is damaged or of another
// version is left out, which is safe: a partition that the watermark does not
// know holds it back, and has no late records.
func ParseWatermark(at, partitions string) Watermark {
	var w Watermark
	if t, err := time.Parse(time.RFC3339Nano, at); err == nil {
		w.Time = t.UTC()
	}
	var in storedMarks
	if json.Unmarshal([]byte(partitions), &in) != nil || in.Version != StoredVersion {
		return w
	}
	w.topics = make(map[string][]partitionState, len(in.Topics))
	for topic, st := range in.Topics {
		if len(st.Behind) != len(st.Silent) {
			continue
		}
		marks := make([]partitionState, len(st.Behind))
		for p := range marks {
			if st.Behind[p] != nil {
				marks[p].highest = time.UnixMicro(in.Highest - *st.Behind[p]).UTC()
			}
			marks[p].lastRead = time.UnixMilli(in.Heard - st.Silent[p]).UTC()
			if p < len(st.Again) {
				marks[p].excusedBelow = st.Again[p]
			}
		}
		w.topics[topic] = marks
	}
	return w
}

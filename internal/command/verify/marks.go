package verify

import (
	"slices"
)

// findingKey identifies the marks that are reported as one Finding.
type findingKey struct {
	kind kind
	log  int32
}

// mark notes a finding of kind k at f's offset, and the columns that it concerns.
func (a *audit) mark(k kind, f *fact, columns ...string) {
	_ = a.marks.add(a.id, fact{kind: k, log: f.log, offset: f.offset, gap: f.gap}) // drain returns the error
	of := findingKey{k, f.log}
	for _, name := range columns {
		if !slices.Contains(a.columns[of], name) {
			a.columns[of] = append(a.columns[of], name)
		}
	}
}

// markJoiner joins a table's marks into ranges. It receives them sorted by kind, partition and offset.
type markJoiner struct {
	*audit
	of    findingKey
	found Finding
	last  int64
}

func (j *markJoiner) take(f *fact) {
	open := &j.found
	if open.Count == 0 || j.of != (findingKey{f.kind, f.log}) {
		j.finish()
		l := j.byID[f.log]
		j.of = findingKey{f.kind, f.log}
		*open = Finding{Topic: l.topic, Partition: &l.partition, Columns: slices.Sorted(slices.Values(j.columns[j.of]))}
		if (f.kind == missing || f.kind == changed) && !l.whole {
			open.Detail = kinds[f.kind].detail + "; another engine's DELETE or UPDATE looks the same once its snapshot has expired"
		}
	} else if f.offset == j.last {
		return
	}
	switch joins := open.Count > 0 && f.offset-f.gap <= j.last+1; {
	case joins && open.MoreRanges > 0:
	case joins:
		open.Ranges[len(open.Ranges)-1].Last = f.offset
	case len(open.Ranges) < maxListed:
		open.Ranges = append(open.Ranges, Range{f.offset, f.offset})
	default:
		open.MoreRanges++
	}
	open.Count, j.last = open.Count+1, f.offset
}

func (j *markJoiner) finish() {
	if j.found.Count > 0 {
		j.report.add(j.of.kind, j.found)
	}
}

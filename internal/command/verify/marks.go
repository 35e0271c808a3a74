package verify

import (
	"context"
	"slices"
)

// findingKey identifies the marks that are reported as one Finding.
type findingKey struct {
	kind kind
	log  int32
}

// mark notes a finding of kind k at f's offset, and the columns that it concerns.
func (a *audit) mark(k kind, f *fact, columns ...string) {
	_ = a.marks.add(fact{kind: k, log: f.log, offset: f.offset, gap: f.gap}) // drain returns the error
	of := findingKey{k, f.log}
	for _, name := range columns {
		if !slices.Contains(a.columns[of], name) {
			a.columns[of] = append(a.columns[of], name)
		}
	}
}

// reportMarks joins the marks into ranges.
func (a *audit) reportMarks(ctx context.Context) error {
	var (
		of   findingKey
		open Finding
		last int64
	)
	flush := func() {
		if open.Count > 0 {
			a.report.add(of.kind, open)
		}
	}
	err := a.marks.drain(ctx, func(f *fact) {
		if open.Count == 0 || of != (findingKey{f.kind, f.log}) {
			flush()
			l := a.logs[f.log]
			of = findingKey{f.kind, f.log}
			open = Finding{Topic: l.topic, Partition: &l.partition, Columns: slices.Sorted(slices.Values(a.columns[of]))}
			if (f.kind == missing || f.kind == changed) && !l.whole {
				open.Detail = kinds[f.kind].detail + "; another engine's DELETE or UPDATE looks the same once its snapshot has expired"
			}
		} else if f.offset == last {
			return
		}
		switch joins := open.Count > 0 && f.offset-f.gap <= last+1; {
		case joins && open.MoreRanges > 0:
		case joins:
			open.Ranges[len(open.Ranges)-1].Last = f.offset
		case len(open.Ranges) < maxListed:
			open.Ranges = append(open.Ranges, Range{f.offset, f.offset})
		default:
			open.MoreRanges++
		}
		open.Count, last = open.Count+1, f.offset
	})
	flush()
	return err
}

package sweep

import (
	"bytes"
	"context"
	"slices"
	"time"
)

// shardCount splits the unreachable files by ID. One shard is in memory at a time.
const shardCount = 64

// verdict is what to store and what to delete.
type verdict struct {
	Result
	// marks includes the files that are due, in case their delete fails.
	marks, due *spool
}

// judge marks new files with now, and finds due those marked at cutoff or before.
// Only a file of this table gets a mark, so a marked one need not be traced again.
func (r *run) judge(ctx context.Context, s *survey, old *marks, now, cutoff time.Time) (v verdict, err error) {
	if v.marks, err = r.spools.create(); err != nil {
		return v, err
	}
	if v.due, err = r.spools.create(); err != nil {
		return v, err
	}
	if v.Doubted, err = r.spareDoubted(ctx, s, old); err != nil {
		return v, err
	}
	former, err := r.formerFiles(ctx, s, old)
	if err != nil {
		return v, err
	}
	err = r.eachUnreachable(s, old, func(c candidate, since time.Time, marked bool) {
		if !marked && !r.ownsByName(c.name) && former.find(canonical(r.layout.locate(c.name))) == nil {
			v.Foreign++
			return
		}
		if !marked || since.After(now) { // a mark from the future must not wait for it
			since = now
		}
		v.add(c, since, cutoff)
	})
	return v, err
}

// eachUnreachable visits the files in order of ID, each with its mark.
func (r *run) eachUnreachable(s *survey, old *marks, visit func(c candidate, since time.Time, marked bool)) error {
	old.rewind()
	for _, shard := range s.shards {
		if shard == nil {
			continue
		}
		var files []candidate
		err := shard.each(func(c candidate) error {
			if !s.reach.listed(r.layout.locate(c.name)) {
				files = append(files, c)
			}
			return nil
		})
		if err != nil {
			return err
		}
		slices.SortFunc(files, func(a, b candidate) int { return bytes.Compare(a.id[:], b.id[:]) })
		for _, c := range files {
			since, marked := old.since(c.id)
			visit(c, since, marked)
		}
	}
	return nil
}

func (v *verdict) add(c candidate, since, cutoff time.Time) {
	_, _ = v.marks.Write(appendMark(v.marks.AvailableBuffer(), c.id, since))
	if since.After(cutoff) {
		v.Marked++
		return
	}
	v.due.add(c)
	v.Deleted++
	v.DeletedBytes += c.size
}

package keys

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/committer"
)

// plan is the changes that a commit makes on top of one parent snapshot. The index takes them over only once they are committed.
type plan struct {
	Counts
	x    *Index
	meta table.Metadata
	log  *Log
	edit committer.Edit

	// A plan is reused on a new parent unless a concurrent commit has changed a file that it deletes rows from, or added
	// one of its keys. So a slow commit is not starved by quick ones that leave its rows alone.
	outdated bool
	matched  map[uint32]bool // files with a row that it relies on and may not delete
	items    []item          // the log's steps, sorted once a concurrent commit has added files

	sequence  int64            // of the snapshot that it was last offered for
	first     uint32           // the number of the batches' first file
	added     map[uint32]*file // the batches' files, and those of rewritten rows
	runs      []*run           // index entries for the added rows that survive
	truncates []uint32         // steps
	toDelete  map[uint32][]uint32
	after     map[uint32]deletion // of each file that loses rows

	previous    map[uint32]version // of each step with unchanged values
	unmerged    []uint32           // the steps with unchanged values whose rows survive
	deleteSteps []deleteStep
	resolved    map[stepField]rowAddress
	recent      map[string]*deletedRow // made when one is first needed
}

// version is a key's row at some point: one that a step wrote, one that the table has, or one that was deleted.
type version struct {
	rowAddress
	exists     bool
	unsure     bool
	step       int64 // -1 if it is from before the commit
	deletedRow *deletedRow
}

// deleteStep is a step that deleted a row.
type deleteStep struct {
	step uint32
	row  version
}

func (x *Index) plan(ctx context.Context, meta table.Metadata, log *Log, files []iceberg.DataFile) (*plan, error) {
	if log.codecName != "" && log.codecName != x.key.name {
		return nil, errKeyChanged
	}
	p := &plan{
		x: x, meta: meta, log: log, edit: committer.Edit{Written: time.Now()},
		added: map[uint32]*file{}, toDelete: map[uint32][]uint32{}, after: map[uint32]deletion{},
		matched: map[uint32]bool{}, previous: map[uint32]version{}, resolved: map[stepField]rowAddress{},
	}
	p.first = p.addFiles(files)
	for _, stage := range []func(context.Context) error{p.applyRule, p.fill, p.dropDuplicates, p.writeDeletes} {
		if err := stage(ctx); err != nil {
			p.discard()
			return nil, err
		}
	}
	return p, nil
}

func (p *plan) addFiles(files []iceberg.DataFile) (first uint32) {
	first = p.x.number(len(files))
	for i, f := range files {
		p.added[first+uint32(i)] = &file{Path: f.FilePath(), Rows: f.Count(), data: f}
	}
	return first
}

func (p *plan) file(id uint32) *file { return cmp.Or(p.added[id], p.x.Files[id]) }

// discard is safe on nil.
func (p *plan) discard() {
	if p != nil {
		for _, r := range p.runs {
			r.remove()
		}
		p.runs = nil
	}
}

// outdate, fileChanged and keyAdded tell a plan of what happens before its commit. They are safe on nil.
func (p *plan) outdate() {
	if p != nil {
		p.outdated = true
	}
}

func (p *plan) fileChanged(id uint32) {
	if p != nil && (p.toDelete[id] != nil || p.matched[id]) {
		p.outdated = true
	}
}

func (p *plan) keyAdded(key []byte) {
	if p == nil || p.outdated {
		return
	}
	if p.items == nil {
		p.items = p.log.sorted(p.x.Seed)
	}
	hash := hashOf(key, p.x.Seed)
	i, _ := slices.BinarySearch(p.items, item(hash)<<32)
	for ; i < len(p.items) && p.items[i].hash() == hash; i++ {
		p.outdated = p.outdated || bytes.Equal(p.log.key(p.items[i].step()), key)
	}
}

func (p *plan) rowOf(step uint32) rowAddress {
	at := p.log.list[step].rowAddress
	return rowAddress{p.first + at.File, at.Pos}
}

func (p *plan) deleteRow(at rowAddress) { p.toDelete[at.File] = append(p.toDelete[at.File], at.Pos) }

// applyRule finds the rows to delete, and writes index entries for the new rows that survive.
func (p *plan) applyRule(ctx context.Context) (err error) {
	for i, s := range p.log.list {
		if s.File == truncateAll {
			p.truncates = append(p.truncates, uint32(i))
		}
	}
	// A row with a null in its key never matches another, but a truncate still deletes it.
	for i := range p.lastTruncate() {
		if p.log.list[i].File < firstMarker && len(p.log.key(i)) == 0 && (i == 0 || p.log.list[i-1].File != sameRecord) {
			p.deleteRow(p.rowOf(i))
			p.Deleted++
		}
	}
	w := p.x.newRun(p.log.runBytes())
	p.runs, err = w.finish(p.runs, p.x.eachKey(ctx, &p.log.steps, func(key []byte, same []item, live []rowAddress) {
		if last := p.applySteps(key, same, live); last.exists && last.step >= 0 {
			for step := range p.log.rowsOf(uint32(last.step)) {
				w.add(same[0].hash(), key, p.rowOf(step))
				if p.hasUnchanged(step) {
					p.unmerged = append(p.unmerged, step)
				}
			}
		}
	}))
	for _, step := range p.unmerged { // a record's rows take their unchanged values from the same row
		if step > 1 && p.log.list[step-1].File == sameRecord {
			p.previous[step] = p.previous[step-2]
		}
	}
	return err
}

// lastTruncate returns the step of the last truncate, or 0 if there is none.
func (p *plan) lastTruncate() uint32 {
	if len(p.truncates) == 0 {
		return 0
	}
	return p.truncates[len(p.truncates)-1]
}

func (p *plan) hasUnchanged(step uint32) bool {
	return len(p.log.unchanged) > 0 && p.log.unchanged[step] != nil
}

// applySteps applies one key's steps in order, starting from its live rows in the table, and returns the row that is left.
func (p *plan) applySteps(key []byte, same []item, live []rowAddress) (now version) {
	if len(live) > 0 {
		now = version{rowAddress: p.newest(live), exists: true, step: -1}
	}
	end := func(count *int64) {
		if now.exists && now.step >= 0 {
			live = live[:0]
			for step := range p.log.rowsOf(uint32(now.step)) {
				live = append(live, p.rowOf(step))
			}
		}
		for _, at := range live {
			p.deleteRow(at)
		}
		*count += int64(len(live))
		now, live = version{}, live[:0]
	}
	var gone version     // the row that was deleted last
	var waiting []uint32 // steps that changed this key to another before its delete arrived
	truncates := 0
	for _, it := range same {
		step := it.step()
		if n, _ := slices.BinarySearch(p.truncates, step); n > truncates {
			end(&p.Deleted)
			truncates, gone, waiting = n, version{}, nil
		}
		switch p.log.list[step].File {
		case deleteKey:
			if now.exists {
				for _, heir := range waiting {
					p.previous[heir] = now
				}
				gone, waiting = now, nil
				if !p.x.cfg.FixedKeys {
					p.deleteSteps = append(p.deleteSteps, deleteStep{step, now})
				}
			}
			end(&p.Deleted)
		case oldKey:
			from := cmp.Or(now, gone)
			if !from.exists && truncates == 0 {
				from = p.findDeleted(key)
			}
			if now.exists && now.step < 0 {
				p.matched[now.File] = true
			}
			if now.exists { // unless its delete follows, this row may be outdated, or a different row that reused the key
				if from.unsure = true; gone.exists || truncates == 0 && p.findDeleted(key).exists {
					from = version{}
				}
			}
			if p.previous[step+1] = from; now.exists || !from.exists {
				waiting = append(waiting, step+1)
			}
		default:
			if now.exists && p.x.cfg.Rule == FirstWins {
				for step := range p.log.rowsOf(step) {
					p.deleteRow(p.rowOf(step))
				}
				p.Duplicates, p.matched[now.File] = p.Duplicates+1, true
				continue
			}
			if p.hasUnchanged(step) && (step == 0 || p.log.list[step-1].File != oldKey) {
				p.previous[step] = now
			}
			end(&p.Replaced)
			now = version{rowAddress: p.rowOf(step), exists: true, step: int64(step)}
		}
	}
	if truncates < len(p.truncates) {
		end(&p.Deleted)
	}
	return now
}

// newest chooses among a key's live rows. Only another engine or `unnest` leaves several.
func (p *plan) newest(live []rowAddress) rowAddress {
	if len(live) == 1 {
		return live[0]
	}
	return slices.MaxFunc(live, func(a, b rowAddress) int {
		fa, fb := p.x.Files[a.File], p.x.Files[b.File]
		return cmp.Or(cmp.Compare(fa.entry.SequenceNum(), fb.entry.SequenceNum()), cmp.Compare(fa.Path, fb.Path), cmp.Compare(a.Pos, b.Pos))
	})
}

// advance applies a committed plan to the index. If it was another attempt's plan that landed, the next sync corrects the index.
func (x *Index) advance(ctx context.Context, p *plan) error {
	defer x.count()
	x.synced, x.Followed = "", p.sequence
	rememberErr := x.rememberDeletes(p)
	if len(p.truncates) > 0 {
		clear(x.Files)
	}
	for id, f := range p.added {
		x.Files[id] = f
	}
	for id, next := range p.after {
		if f := x.Files[id]; f != nil && next.Deleted == f.Rows && !f.twice {
			delete(x.Files, id)
		} else if f != nil {
			f.set(next)
		}
	}
	x.adopt(p.runs)
	p.runs = nil
	err := x.compactRuns(ctx)
	if failed, is := errors.AsType[*diskError](err); is {
		// Without merges the runs would pile up, and a new index takes the least room.
		return &damageError{fmt.Errorf("its files could not be merged: %w", failed)}
	}
	return errors.Join(rememberErr, err, x.save(false))
}

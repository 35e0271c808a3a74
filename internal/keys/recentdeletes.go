package keys

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
)

// When an update changes a row's key, it arrives as a delete of the old key and a put of the new one, often in different
// Kafka partitions, so the delete may be committed first. If the put leaves out unchanged values, they are then only in a
// row that the table has deleted. The index therefore remembers where the most recently deleted rows are, and can read
// them for as long as their files remain in storage.

const (
	recentDeletesFile = "deleted"
	maxRecentDeletes  = 1 << 15
	deletedRowBytes   = 80 // in memory, besides its key
)

// deletedRow locates the last row of a deleted key.
type deletedRow struct {
	Key []byte
	Row rowAddress
	// Sequence is that of the snapshot which deleted it.
	Sequence int64
	// Values locates, by field ID, the unchanged values that are in other rows, if this row was deleted before they were
	// filled in.
	Values map[int]rowAddress
}

// recentDeletes is stored apart from the rest of the index, and survives its rebuild. gob stores the field names.
type recentDeletes struct {
	UUID, Form string
	Graves     []deletedRow // oldest first
	Files      map[uint32]deletedRowFile
	// Followed and Missed are copied from state, which is not saved at every commit.
	Followed, Missed int64
}

type deletedRowFile struct {
	Path       string
	Rows, Size int64
}

func (f deletedRowFile) dataFile() (iceberg.DataFile, error) {
	b, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentData,
		f.Path, iceberg.ParquetFile, nil, nil, nil, f.Rows, f.Size)
	if err != nil {
		return nil, err
	}
	return b.Build(), nil
}

func (g *deletedRow) size() int64 { return int64(deletedRowBytes*(1+3*len(g.Values)) + len(g.Key)) }

func (recent *recentDeletes) size() (size int64) {
	for i := range recent.Graves {
		size += recent.Graves[i].size()
	}
	for _, f := range recent.Files {
		size += int64(deletedRowBytes + len(f.Path))
	}
	return size
}

// loadRecentDeletes reads the saved deletes, and renumbers their files with numbers that the index has not used.
func (x *Index) loadRecentDeletes() {
	var recent recentDeletes
	if _, err := readValue(filepath.Join(x.dir, recentDeletesFile), &recent); err != nil || recent.UUID != x.UUID || recent.Form != x.Form {
		return
	}
	numbers, files := map[uint32]uint32{}, map[uint32]deletedRowFile{}
	for old, f := range recent.Files {
		numbers[old] = x.number(1)
		files[numbers[old]] = f
	}
	for i := range recent.Graves {
		g := &recent.Graves[i]
		g.Row.File = numbers[g.Row.File]
		for field, at := range g.Values {
			g.Values[field] = rowAddress{numbers[at.File], at.Pos}
		}
	}
	recent.Files = files
	x.recent, x.Followed, x.Missed = recent, max(x.Followed, recent.Followed), max(x.Missed, recent.Missed)
}

// noteOtherCommits records the commits of other members and engines in Missed. Any of them may have inserted and deleted a
// remembered key again, which leaves no trace in the table, so the deletes before it become uncertain.
func (x *Index) noteOtherCommits(meta table.Metadata) {
	for s := range ice.HeadOf(meta).Ancestry() {
		if s.SequenceNumber <= x.Followed {
			break
		}
		oldest := s.ParentSnapshotID == nil || meta.SnapshotByID(*s.ParentSnapshotID) == nil
		if s.Summary == nil || s.Summary.Operation != table.OpReplace || oldest && s.SequenceNumber > x.Followed+1 {
			x.Missed = max(x.Missed, s.SequenceNumber)
			break
		}
	}
	x.Followed = meta.LastSequenceNumber()
}

// findDeleted returns the row that an earlier commit deleted for key, if it is still remembered.
func (p *plan) findDeleted(key []byte) version {
	if p.recent == nil {
		p.recent = make(map[string]*deletedRow, len(p.x.recent.Graves))
		for i, g := range p.x.recent.Graves {
			p.recent[string(g.Key)] = &p.x.recent.Graves[i]
		}
	}
	if g := p.recent[string(key)]; g != nil {
		return version{rowAddress: g.Row, exists: true, unsure: g.Sequence < p.x.Missed, step: -1, deletedRow: g}
	}
	return version{}
}

// rememberDeletes adds the rows that a committed plan deleted to the recent deletes. The index must still list their files.
func (x *Index) rememberDeletes(p *plan) error {
	if x.cfg.FixedKeys || len(p.deleteSteps) == 0 && len(p.truncates) == 0 {
		return nil
	}
	var deleted []deletedRow
	if len(p.truncates) == 0 {
		deleted = x.recent.Graves
	}
	slices.SortFunc(p.deleteSteps, func(a, b deleteStep) int { return cmp.Compare(a.step, b.step) })
	for _, b := range p.deleteSteps[max(0, len(p.deleteSteps)-maxRecentDeletes):] {
		if b.step < p.lastTruncate() {
			continue
		}
		g := deletedRow{Key: slices.Clone(p.log.key(b.step)), Row: b.row.rowAddress, Sequence: p.sequence}
		if step := uint32(b.row.step); b.row.step >= 0 && p.hasUnchanged(step) {
			g.Values = map[int]rowAddress{}
			for _, field := range p.log.unchanged[step] {
				g.Values[field] = p.resolve(step, field)
			}
		}
		deleted = append(deleted, g)
	}

	next := recentDeletes{UUID: x.UUID, Form: x.Form, Files: map[uint32]deletedRowFile{}, Followed: p.sequence, Missed: x.Missed}
	keep := func(at rowAddress) {
		if _, kept := next.Files[at.File]; kept {
			return
		}
		next.Files[at.File] = x.recent.Files[at.File]
		if f := p.file(at.File); f != nil {
			next.Files[at.File] = deletedRowFile{f.Path, f.Rows, f.data.FileSizeBytes()}
		}
	}
	from := len(deleted)
	room := max(x.cfg.Memory.Share()/16/x.shared.open.Load(), 64<<10)
	for ; from > 0 && room > 0 && len(deleted)-from < maxRecentDeletes; from-- {
		g := &deleted[from-1]
		room -= g.size()
		keep(g.Row)
		for _, at := range g.Values {
			keep(at)
		}
	}
	next.Graves = slices.Clone(deleted[from:])
	x.recent = next
	_, err := writeValue(filepath.Join(x.dir, recentDeletesFile), &next)
	return err
}

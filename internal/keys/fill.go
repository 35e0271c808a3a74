package keys

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/apache/iceberg-go"

	"ingest/checkpoint"
	"ingest/internal/parquet/rows"
	"ingest/internal/record/decode"
	"ingest/internal/storage/tempfile"
	"ingest/internal/table/sink"
	"ingest/writer"
)

type stepField struct {
	step  uint32
	field int
}

// resolve returns the row that holds a step's value of a field, through any chain of updates that left it out.
func (p *plan) resolve(step uint32, field int) (at rowAddress) {
	var chain []stepField
	for {
		link := stepField{step, field}
		var known bool
		if at, known = p.resolved[link]; known { // also ends a cycle, which swapped keys can form
			break
		}
		at = p.rowOf(step)
		before := p.previous[step]
		if !before.exists || !slices.Contains(p.log.unchanged[step], field) {
			break
		}
		p.resolved[link], chain = at, append(chain, link)
		if before.step < 0 {
			if at = before.rowAddress; before.deletedRow != nil {
				if elsewhere, ok := before.deletedRow.Values[field]; ok {
					at = elsewhere
				}
			}
			break
		}
		step = uint32(before.step)
	}
	for _, link := range chain {
		p.resolved[link] = at
	}
	return at
}

// isCertain reports whether a step's unchanged value comes from a row that is known to have it.
func (p *plan) isCertain(step uint32, field int) bool {
	for range len(p.log.list) { // bounded, because swapped keys can form a cycle
		before := p.previous[step]
		if !before.exists || before.unsure {
			return false
		}
		if step = uint32(before.step); before.step < 0 || !slices.Contains(p.log.unchanged[step], field) {
			return true
		}
	}
	return false
}

func (p *plan) unfilled(field int) error {
	column, _ := p.meta.CurrentSchema().FindColumnName(field)
	return &checkpoint.Halt{
		Cause: fmt.Sprintf("an update leaves out column %q as unchanged, and no earlier row is sure to have its value", column),
		Remedy: "give the source table REPLICA IDENTITY FULL; then set `on_error: dead_letter` to go on " +
			"with a null or an older value there, have Debezium snapshot the table again, and remove that setting",
	}
}

// value is an unchanged value on its way from one row to another, through a temporary file.
type value struct {
	field        int
	from, to     rowAddress
	offset, size int64 // size is 0 until it has been read
}

// fill completes the updates that left out unchanged values, as Debezium does for Postgres's TOAST columns. Each such row
// that survives the commit is replaced by a copy with the values of the key's earlier row.
func (p *plan) fill(ctx context.Context) error {
	for step, fields := range p.log.unchanged {
		if before, counts := p.previous[step]; counts && (!before.exists || before.unsure) {
			p.Unfilled += int64(len(fields))
		}
	}
	schema := p.meta.CurrentSchema()
	columns := map[int]int{}
	for i, f := range schema.Fields() {
		columns[f.ID] = i
	}
	var values []*value
	for _, step := range p.unmerged {
		for _, field := range p.log.unchanged[step] {
			_, exists := columns[field]
			if exists && p.x.cfg.HaltOnUnfilled && !p.isCertain(step, field) {
				return p.unfilled(field)
			}
			if exists && p.resolve(step, field) != p.rowOf(step) {
				values = append(values, &value{field: field, from: p.resolve(step, field), to: p.rowOf(step)})
			}
		}
	}
	if len(values) == 0 {
		return nil
	}
	const perValue = 256 // bytes, including the structures that locate it
	working := gauge{account: p.x.cfg.Memory}
	working.set(int64(len(values)) * perValue)
	defer working.set(0)
	spool, err := tempfile.Unlinked(p.x.dir)
	if err != nil {
		return onDisk(err)
	}
	defer spool.Close()
	if err := p.fetch(ctx, values, spool); err != nil {
		return err
	}
	if i := slices.IndexFunc(values, func(v *value) bool { return v.size == 0 }); i >= 0 && p.x.cfg.HaltOnUnfilled {
		return p.unfilled(values[i].field)
	}
	found := slices.DeleteFunc(slices.Clone(values), func(v *value) bool { return v.size == 0 })
	p.Unfilled += int64(len(values) - len(found))
	return p.merge(ctx, found, columns, spool)
}

// fetch copies the values to spool.
func (p *plan) fetch(ctx context.Context, values []*value, spool *os.File) error {
	var fields []int
	groups := map[uint32][]*value{} // a file known only from recent deletes may be gone, so each is read separately
	for _, v := range values {
		if !slices.Contains(fields, v.field) {
			fields = append(fields, v.field)
		}
		group := v.from.File
		if p.file(group) != nil {
			group = deleteKey
		}
		groups[group] = append(groups[group], v)
	}
	schema := project(p.meta.CurrentSchema(), fields)
	columns := map[int]int{}
	for i, f := range schema.Fields() {
		columns[f.ID] = i
	}
	out := bufio.NewWriterSize(spool, ioBytes)
	var offset int64
	var packed []byte
	for group, values := range groups {
		source := func(v *value) rowAddress { return v.from }
		err := visitRows(ctx, p.x, p.meta, schema, p.added, values, source, func(same []*value, b *rows.Batch, row int) error {
			for _, v := range same {
				packed = b.Column(columns[v.field]).Pack(packed[:0], row)
				v.offset, v.size, offset = offset, int64(len(packed)), offset+int64(len(packed))
				if _, err := out.Write(packed); err != nil {
					return onDisk(err)
				}
			}
			return nil
		})
		if err != nil && (group == deleteKey || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return onDisk(out.Flush())
}

// merge rewrites the rows that values belong to with those values filled in, and deletes the incomplete originals.
func (p *plan) merge(ctx context.Context, values []*value, columns map[int]int, spool *os.File) error {
	const batchBytes = 1 << 20
	schema := p.meta.CurrentSchema()
	merged, err := rows.NewBatch(schema, p.meta.Properties())
	if err != nil {
		return err
	}
	out := &output{plan: p, schema: schema, held: gauge{account: p.x.cfg.Memory}}
	defer out.abort()
	var packed []byte
	size := 0
	target := func(v *value) rowAddress { return v.to }
	err = visitRows(ctx, p.x, p.meta, schema, p.added, values, target, func(same []*value, b *rows.Batch, row int) error {
		p.deleteRow(same[0].to)
		packed = packed[:0]
		for column := range len(columns) {
			i := slices.IndexFunc(same, func(v *value) bool { return columns[v.field] == column })
			if i < 0 {
				packed = b.Column(column).Pack(packed, row)
				continue
			}
			start := len(packed)
			packed = append(packed, make([]byte, same[i].size)...)
			if _, err := spool.ReadAt(packed[start:], same[i].offset); err != nil {
				return onDisk(err)
			}
		}
		merged.UnpackColumns(packed)
		if size += len(packed); size < batchBytes {
			return nil
		}
		size = 0
		return out.write(ctx, merged)
	})
	if err == nil {
		err = out.write(ctx, merged)
	}
	if err != nil {
		return err
	}
	return out.close(ctx)
}

// dropDuplicates rewrites the batches' files without their duplicate rows, under FirstWins. That needs no delete files, so
// the snapshots remain appends, which engines can read as a stream.
func (p *plan) dropDuplicates(ctx context.Context) error {
	var files []iceberg.DataFile
	var losers []bitset
	for id := p.first; p.x.cfg.Rule == FirstWins && p.added[id] != nil; id++ {
		f := p.added[id]
		if n := int64(len(p.toDelete[id])); n == 0 || n == f.Rows {
			continue
		}
		lost := bitset(nil).sized(f.Rows)
		for _, pos := range p.toDelete[id] {
			lost.set(pos)
		}
		files, losers = append(files, f.data), append(losers, lost)
		delete(p.added, id)
		delete(p.toDelete, id)
	}
	if len(files) == 0 {
		return nil
	}
	schema := p.meta.CurrentSchema()
	kept, err := rows.NewBatch(schema, p.meta.Properties())
	if err != nil {
		return err
	}
	out := &output{plan: p, schema: schema, held: gauge{account: p.x.cfg.Memory}}
	defer out.abort()
	err = p.x.scan(ctx, p.meta, schema, files, nil, func(i int, b *rows.Batch) error {
		from := 0
		for row := range b.Len() + 1 {
			if row == b.Len() || losers[i].has(uint32(b.First)+uint32(row)) {
				kept.Append(b, from, row)
				from = row + 1
			}
		}
		return out.write(ctx, kept)
	})
	if err != nil {
		return err
	}
	return out.close(ctx)
}

// output writes the rows that replace some of the batches' rows. Its Writer has a budget of its own, whose use is mirrored
// in the index's account, so it never waits for memory that nothing will free.
type output struct {
	plan   *plan
	schema *iceberg.Schema
	held   gauge

	writer  *writer.Writer // nil between files
	account *writer.Account
	log     *Log
}

// write writes b's rows, and resets b.
func (o *output) write(ctx context.Context, b *rows.Batch) (err error) {
	if b.Len() == 0 {
		return nil
	}
	x := o.plan.x
	if o.writer == nil {
		o.account = writer.NewBudget(max(x.cfg.Memory.Share()/4, 16<<20)).Account()
		o.log = NewLog(x.cfg.Key, o.account)
		cfg := writer.Config{Schema: o.schema, Memory: o.account, Workers: 1, SpillDir: x.dir}
		if o.writer, err = sink.NewWriter(x.cfg.Table, o.plan.meta, cfg); err != nil {
			return err
		}
	}
	if err := o.log.Add(ctx, o.schema, o.writer, decode.Result{Rows: b.Record()}); err != nil {
		return err
	}
	b.Reset()
	o.held.set(o.account.Used())
	if o.writer.Full() || o.log.Full() {
		return o.close(ctx)
	}
	if o.account.Full() {
		o.writer.Spill(ctx)
	}
	return o.account.Wait(ctx)
}

func (o *output) close(ctx context.Context) error {
	if o.writer == nil {
		return nil
	}
	defer o.abort()
	files, err := o.writer.Close(ctx)
	if err := cmp.Or(err, o.log.Close(o.writer, files)); err != nil {
		return err
	}
	p := o.plan
	p.runs, err = p.x.writeRun(p.runs, &o.log.steps, p.addFiles(files))
	return err
}

func (o *output) abort() {
	if o.writer != nil {
		o.writer.Abort()
		o.writer = nil
	}
	o.held.set(0)
}

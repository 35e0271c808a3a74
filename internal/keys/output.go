package keys

import (
	"cmp"
	"context"

	"github.com/apache/iceberg-go"

	"ingest/internal/iceberg/deletes"
	"ingest/internal/parquet/rows"
	"ingest/internal/record"
	"ingest/internal/storage/spill"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// dropDuplicates rewrites the batches' files without their duplicate rows, under FirstWins. That needs no delete files, so
// the snapshots remain appends, which engines can read as a stream.
func (p *plan) dropDuplicates(ctx context.Context) error {
	var files []iceberg.DataFile
	var losers []*deletes.Bitmap
	for id := p.first; p.x.cfg.Rule == FirstWins && p.added[id] != nil; id++ {
		f := p.added[id]
		if n := int64(len(p.toDelete[id])); n == 0 || n == f.Rows {
			continue
		}
		lost := deletes.NewBitmap()
		for _, pos := range p.toDelete[id] {
			lost.Set(uint64(pos))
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
	out := p.newOutput()
	defer out.abort()
	err = p.x.scan(ctx, p.meta, schema, files, nil, func(i int, b *rows.Batch) error {
		return out.write(ctx, deletes.Without(losers[i], b, kept))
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
	held   spill.Gauge

	writer  *writer.Writer // nil between files
	account *writer.Account
	log     *Log
}

func (p *plan) newOutput() *output {
	return &output{plan: p, schema: p.meta.CurrentSchema(), held: spill.Gauge{Account: p.x.cfg.Memory}}
}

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
	if err := o.log.Add(ctx, o.schema, o.writer, record.Changes{Rows: b.Record()}); err != nil {
		return err
	}
	o.held.Set(o.account.Used())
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
	o.held.Set(0)
}

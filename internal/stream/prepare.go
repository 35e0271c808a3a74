package stream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/iceberg/stored"
	"ingest/internal/kafka/source"
	"ingest/internal/record/decode"
	"ingest/internal/table/sink"
)

var errNothingToSample = errors.New("no record to create the table from")

// prepare creates the table if need be, gives it a position in every topic, and checks that no records were lost. It
// returns the table's offsets, and the logs that it checked them against.
func (p *Pipeline) prepare(ctx context.Context) (checkpoint.Offsets, []source.Log, error) {
	if p.format == nil {
		f, err := NewFormat(p.cfg.Table)
		if err != nil {
			return nil, nil, err
		}
		f.History = History(p.cfg.Kafka)
		p.format, p.paths = f, f.NewPathChecker()
	}
	if err := p.open(ctx); err != nil {
		return nil, nil, err
	}
	if err := p.reportDifferences(); err != nil {
		return nil, nil, err
	}
	offsets, err := p.committer.Recover(ctx)
	if err != nil {
		return nil, nil, err
	}
	p.noteLoaded(p.committer.Metadata(), offsets)
	asked := time.Now()
	logs, err := p.cfg.Kafka.Logs(ctx, p.cfg.Topics)
	if err != nil {
		return nil, nil, err
	}
	if offsets, err = p.start(ctx, offsets, logs); err != nil {
		return nil, nil, err
	}
	if offsets, err = p.trackTombstones(ctx, offsets, logs, asked); err != nil {
		return nil, nil, err
	}
	if offsets, err = p.handleGaps(ctx, offsets, logs); err != nil {
		return nil, nil, err
	}
	return offsets, logs, p.addConfiguredColumns(ctx)
}

// open loads the table, creating it if this process has never seen it.
func (p *Pipeline) open(ctx context.Context) error {
	if p.committer != nil {
		return p.committer.Refresh(ctx)
	}
	meta, err := p.table.Load(ctx)
	if errors.Is(err, catalog.ErrNoTable) {
		meta, err = p.create(ctx)
	}
	if err != nil {
		return sink.Classify(err)
	}
	p.adopt(meta)
	return nil
}

func (p *Pipeline) create(ctx context.Context) (table.Metadata, error) {
	logs, err := p.cfg.Kafka.Logs(ctx, p.cfg.Topics)
	if err != nil {
		return nil, err
	}
	from, err := p.cfg.Kafka.HoldStart(ctx, p.cfg.Name, logs, p.cfg.Start)
	if err != nil {
		return nil, err
	}
	sample, err := p.sample(ctx, logs, from)
	if err != nil {
		return nil, err
	}
	def, err := Define(ctx, p.cfg.Table, p.format, sample)
	// Without a sample, create the table only if it has a declared schema and evolve can add to it later.
	if len(sample) == 0 && (err != nil || len(p.cfg.Schema) == 0 || !p.cfg.Evolve) {
		return nil, errNothingToSample
	}
	if err != nil {
		return nil, err
	}
	meta, err := p.table.Create(ctx, def)
	if err == nil {
		p.created = true
		p.cfg.Log.Info("created the table", "columns", meta.CurrentSchema().NumFields(), "sampled_records", len(sample))
	}
	return meta, err
}

// start commits a first position for the topics that have none.
func (p *Pipeline) start(ctx context.Context, offsets checkpoint.Offsets, logs []source.Log) (checkpoint.Offsets, error) {
	fresh := slices.DeleteFunc(slices.Clone(logs), func(log source.Log) bool { _, known := offsets[log.Topic]; return known })
	if len(fresh) == 0 {
		return offsets, nil
	}
	start, err := StartFor(p.cfg.Table, p.committer.Metadata(), offsets)
	if err != nil {
		return nil, err
	}
	if start.String() != p.cfg.Start.String() {
		p.cfg.Log.Warn("the table has a position already, so a topic that is new to it is read from its beginning; "+
			"`ingest offsets set --topic` can choose another place", "topic", fresh[0].Topic)
	}
	from, err := p.cfg.Kafka.HoldStart(ctx, p.cfg.Name, fresh, start)
	if err != nil {
		return nil, err
	}
	move := committer.Move{From: offsets, To: offsets, Reason: stored.MoveStart + start.String()}
	for name, topic := range from {
		move.To = move.To.Move(name, topic.ID, topic.Positions)
	}
	if err := p.committer.Move(ctx, move); err != nil {
		return nil, err
	}
	// Publishing also overwrites the start that HoldStart saved, which a later table of this name must not reuse.
	if err := p.cfg.Kafka.Publish(ctx, p.cfg.Name, p.cfg.Topics, from); err != nil {
		p.cfg.Log.Warn("cannot update the consumer group's offsets", "error", err)
	}
	return move.To, nil
}

// StartFor returns where to start reading the topics in which the table has no position yet.
func StartFor(cfg config.Table, meta table.Metadata, offsets checkpoint.Offsets) (config.Start, error) {
	if recorded := slices.Sorted(maps.Keys(offsets)); len(recorded) > 0 && cfg.Templated() && !slices.ContainsFunc(recorded, cfg.Claims) {
		return config.Start{}, &checkpoint.Halt{
			Cause:  fmt.Sprintf("topic %q gets the name of a table that was filled from another topic, %q", cfg.Topics[0], recorded[0]),
			Remedy: "give the topic an entry of its own; or, to add it to this table, run `ingest offsets set`",
		}
	}
	if len(offsets) > 0 {
		return config.Start{}, nil // a topic added later, like a partition, is read whole
	}
	head := meta.CurrentSnapshot()
	if !cfg.Start.Explicit && head != nil && (head.Summary == nil || head.Summary.Properties["total-records"] != "0") {
		halt := &checkpoint.Halt{
			Cause:  "the table has rows but no Kafka position, so reading from the earliest record might double them",
			Remedy: "set `start` to earliest, latest or a time, or run `ingest offsets set`",
		}
		if cfg.Template != "" {
			halt.Remedy = "run `ingest offsets set`; a pattern's `start` of latest or a time holds only for its first topics"
		}
		return config.Start{}, halt
	}
	return cfg.Start, nil
}

// addConfiguredColumns gives an existing table the columns that only the config has.
func (p *Pipeline) addConfiguredColumns(ctx context.Context) error {
	meta := p.committer.Metadata()
	schema, changed := decode.Extend(meta.CurrentSchema(), meta.LastColumnID(), AddedColumns(p.cfg.Table))
	if !changed {
		return nil
	}
	if _, err := p.table.Evolve(ctx, meta, schema); err != nil {
		return sink.Classify(err)
	}
	LogColumns(p.cfg.Log, meta.CurrentSchema(), schema)
	return p.committer.Refresh(ctx)
}

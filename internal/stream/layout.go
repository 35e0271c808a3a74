package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/format"
	"ingest/internal/retry"
	"ingest/internal/table/sink"
)

// layout is the schema and partitioning that rows are decoded and written for.
type layout struct {
	meta      table.Metadata
	decoder   record.Decoder
	eventTime []int // the path to that column; nil for the Kafka timestamp
}

func newLayout(cfg config.Table, f *format.Format, meta table.Metadata) (*layout, error) {
	eventTime, err := eventTimePath(meta.CurrentSchema(), cfg.EventTime)
	if err != nil {
		return nil, err
	}
	decoder, err := NewDecoder(cfg, f, meta.CurrentSchema(), meta.Schemas(), meta.LastColumnID(), meta.Version())
	return &layout{meta, decoder, eventTime}, err
}

// fits reports whether files written with this layout are still right for meta.
func (l *layout) fits(meta table.Metadata) bool {
	return layoutKey(l.meta) == layoutKey(meta)
}

// layoutKey returns a string that changes whenever the table's files must be written differently.
func layoutKey(meta table.Metadata) string {
	return fmt.Sprint(meta.CurrentSchema().ID, meta.LastColumnID(), meta.DefaultPartitionSpec(), meta.Version(), " ", meta.Location())
}

// switchLayout switches to meta's schema and partitioning, unless meta is out of date.
func (s *session) switchLayout(meta table.Metadata) error {
	s.layoutMu.Lock()
	defer s.layoutMu.Unlock()
	// Two stages load the table at different times, so meta may be the older version. Timestamps cannot tell, as other
	// engines have their own clocks, but column IDs and sequence numbers only grow.
	now := s.layout.Load()
	if now.fits(meta) || meta.LastColumnID() < now.meta.LastColumnID() || meta.LastSequenceNumber() < now.meta.LastSequenceNumber() {
		return nil
	}
	next, err := newLayout(s.cfg.Table, s.format, meta)
	if err == nil {
		LogColumns(s.cfg.Log, now.meta.CurrentSchema(), meta.CurrentSchema())
		s.layout.Store(next)
	}
	return err
}

// LogColumns logs how a table's columns have changed, whoever changed them.
func LogColumns(log *slog.Logger, before, now *iceberg.Schema) {
	had, has := columnsByID(before), columnsByID(now)
	var added, changed, dropped []string
	for _, id := range slices.Sorted(maps.Keys(has)) {
		if had[id] == "" {
			added = append(added, has[id])
		} else if had[id] != has[id] {
			changed = append(changed, had[id]+" to "+has[id])
		}
	}
	for _, id := range slices.Sorted(maps.Keys(had)) {
		if has[id] == "" {
			dropped = append(dropped, had[id])
		}
	}
	if len(added)+len(changed)+len(dropped) > 0 {
		log.Info("the table's columns changed", "added", added, "changed", changed, "dropped", dropped)
	}
}

// columnsByID describes the columns at all depths, as in "order.total long".
func columnsByID(schema *iceberg.Schema) map[int]string {
	columns := map[int]string{}
	fields, _ := iceberg.IndexByID(schema)
	for id, field := range fields {
		name, _ := schema.FindColumnName(id)
		typ := field.Type.String()
		if _, nested := field.Type.(iceberg.NestedType); nested {
			typ = field.Type.Type()
		}
		if columns[id] = name + " " + typ; field.Required {
			columns[id] += " not null"
		}
	}
	return columns
}

// ensureSchema makes sure that the job is decoded for the table's current schema, evolving the schema first if the records
// need new columns. A file has one schema, so a change seals the open batch.
func (a *assembler) ensureSchema(ctx context.Context, j *job) error {
	for {
		now := a.layout.Load()
		if j.layout != now {
			j.result.Release()
			a.decode(ctx, j, now)
		}
		if j.decodeErr != nil {
			// Commit the records before this job. The next session reads the job's records again, after a pause.
			return cmp.Or(a.seal(ctx), j.decodeErr)
		}
		if a.open.writer != nil && (a.open.layout != now || j.result.Needs != nil) {
			if err := a.seal(ctx); err != nil {
				return err
			}
		}
		if j.result.Needs == nil {
			return nil
		}
		if path := decode.MistakenForPath(a.cfg.Schema, j.result.Needs, now.meta.LastColumnID()); path != "" {
			return cmp.Or(a.seal(ctx), error(&checkpoint.Halt{
				Cause: fmt.Sprintf("`schema` declares the nested field %s, and a record has one field of that name, dot included", path),
				Remedy: fmt.Sprintf("declare it as '%q' for a new table; "+
					"or remove the declaration, and the field gets an inferred column; "+
					"then send SIGHUP or restart ingest", path),
			}))
		}
		if err := a.evolve(ctx, j); err != nil {
			return fmt.Errorf("change the schema: %w", err)
		}
	}
}

// evolve commits the schema that the job needs. If another writer changed the schema first, it switches to that one.
func (a *assembler) evolve(ctx context.Context, j *job) error {
	ctx, cancel := context.WithTimeout(ctx, a.cfg.Checkpoint.Timeout)
	defer cancel()
	for delay := retry.NewBackOff(); ; {
		meta, err := a.table.Evolve(ctx, j.layout.meta, j.result.Needs)
		if err == nil {
			a.cfg.Log.Info("changed the schema to fit the records", "schema_id", meta.CurrentSchema().ID)
		} else if loaded, loadErr := a.load(ctx); loadErr == nil && !j.layout.fits(loaded) {
			meta = loaded
		} else if loadErr == nil && !errors.Is(err, catalog.ErrRefused) && retry.Sleep(ctx, delay.NextBackOff()) {
			continue // any concurrent snapshot, even ours, can win the catalog's compare-and-swap
		} else {
			return sink.Classify(err)
		}
		if err := a.switchLayout(meta); err != nil {
			return err
		}
		if a.layout.Load() == j.layout {
			return errors.New("the catalog did not apply it")
		}
		return nil
	}
}

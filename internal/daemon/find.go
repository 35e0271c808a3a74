package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
)

// Find returns the tables that cfg's patterns make of the topics in Kafka now,
// and the topics that get none.
func (s *Services) Find(ctx context.Context, cfg *config.Config) ([]config.Table, []config.Refusal, error) {
	return s.find(ctx, cfg, nil)
}

// find is Find for a caller that runs the tables of some origins already.
func (s *Services) find(ctx context.Context, cfg *config.Config, running map[string]bool) ([]config.Table, []config.Refusal, error) {
	if len(cfg.Patterns) == 0 {
		return nil, nil, nil
	}
	topics, err := s.Kafka.Topics(ctx)
	if err != nil {
		return nil, nil, err
	}
	matched, refused := cfg.Match(topics)
	rivals := map[string][]config.Table{}
	for _, t := range matched {
		rivals[strings.ToLower(t.Name)] = append(rivals[strings.ToLower(t.Name)], t)
	}
	var tables []config.Table
	for _, t := range matched {
		same := rivals[strings.ToLower(t.Name)]
		keeps := len(same) == 1
		if !keeps {
			// The table itself says whose it is, so a restart or another process decides alike.
			offsets, known, err := position(ctx, s.Catalog, t.Name)
			if err != nil {
				return nil, nil, err
			}
			owns := func(r config.Table) bool { return r.Name == t.Name && len(claimed(r, offsets)) > 0 }
			i := slices.IndexFunc(same, owns)
			keeps = i >= 0 && same[i].Origin == t.Origin || !known && running[t.Origin]
		}
		if keeps {
			tables = append(tables, t)
			continue
		}
		other := same[slices.IndexFunc(same, func(r config.Table) bool { return r.Origin != t.Origin })]
		for _, topic := range t.Topics {
			refused = append(refused, config.Refusal{Topic: topic, Table: t.Name,
				Why: fmt.Sprintf("topic %q gets that name too, from the pattern of %s", other.Topics[0], other.Template)})
		}
	}
	return slices.DeleteFunc(tables, func(t config.Table) bool { return !cfg.Selects(t.Name) }), refused, nil
}

// position returns a table's offsets, or none if there is no table. They are not
// known if the catalog refuses it or it is halted, which is for its pipeline to report.
func position(ctx context.Context, cat *catalog.Catalog, name string) (offsets checkpoint.Offsets, known bool, err error) {
	meta, err := cat.Table(name).Load(ctx)
	if errors.Is(err, catalog.ErrNoTable) || errors.Is(err, catalog.ErrRefused) {
		return nil, errors.Is(err, catalog.ErrNoTable), nil
	} else if err != nil {
		return nil, false, fmt.Errorf("catalog: %w", err)
	}
	offsets, halt := committer.Recover(meta)
	return offsets, halt == nil, nil
}

// claimed returns the topics among offsets that lead to t.
func claimed(t config.Table, offsets checkpoint.Offsets) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(offsets)), func(topic string) bool { return !t.Claims(topic) })
}

// SettleStarts makes the tables of topics that came after their entry's start
// begin at the earliest record. Unless the caller has been running, an entry has
// started if any of its tables has a position or holds one in its group: so a
// topic that appeared while ingest was down is read whole too.
func (s *Services) SettleStarts(ctx context.Context, cfg *config.Config, tables []config.Table, running bool) error {
	started := map[string]bool{} // by entry, once that is known
	var unplaced []*config.Table
	for i, t := range tables {
		if !t.Start.Latest && t.Start.Time.IsZero() {
			continue
		}
		if placed, err := s.placed(ctx, t); err != nil {
			return err
		} else if placed {
			started[t.Entry()] = true
		} else {
			unplaced = append(unplaced, &tables[i])
		}
	}
	for _, t := range unplaced {
		late, known := started[t.Entry()]
		if !known && !running {
			var err error
			if late, err = s.started(ctx, cfg.AllPatterns(), t.Entry()); err != nil {
				return fmt.Errorf("look for the tables that %s has begun: %w", t.Template, err)
			}
			started[t.Entry()] = late
		}
		if late || running {
			t.Start = config.Start{} // not explicit: a table that has rows must not get the whole topic unasked
		}
	}
	return nil
}

// placed reports whether a table has a position, or holds one in its group.
func (s *Services) placed(ctx context.Context, t config.Table) (bool, error) {
	offsets, _, err := position(ctx, s.Catalog, t.Name)
	if err != nil || len(offsets) > 0 {
		return len(offsets) > 0, err
	}
	logs, err := s.Kafka.Logs(ctx, t.Topics)
	if err != nil {
		return false, err
	}
	offsets, err = s.Kafka.HeldStart(ctx, t.Name, logs, t.Start)
	return len(offsets) > 0, err
}

// started reports whether any table of an entry is placed, even one whose topics are gone.
func (s *Services) started(ctx context.Context, cfg *config.Config, entry string) (bool, error) {
	ofEntry := func(t config.Table) bool { return t.TopicPattern != nil && t.Entry() == entry && len(t.Topics) > 0 }
	stored, err := Stored(ctx, s.Catalog, cfg)
	if err != nil || slices.ContainsFunc(stored, ofEntry) {
		return err == nil, err
	}
	live, _, err := s.Find(ctx, cfg)
	if err != nil {
		return false, err
	}
	for _, t := range live {
		if !ofEntry(t) {
			continue
		}
		if placed, err := s.placed(ctx, t); placed || err != nil {
			return placed, err
		}
	}
	return false, nil
}

// Stored returns cfg's named tables, then those in the catalog that its patterns
// have filled, also from topics that are gone. It needs no Kafka.
func Stored(ctx context.Context, cat *catalog.Catalog, cfg *config.Config) ([]config.Table, error) {
	tables := slices.Clone(cfg.Tables)
	seen := map[string]bool{}
	for _, pattern := range cfg.Patterns {
		names, err := fitting(ctx, cat, "", strings.Split(pattern.Template, "."))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if seen[name] || !cfg.Selects(name) {
				continue
			}
			seen[name] = true
			offsets, _, err := position(ctx, cat, name)
			if err != nil {
				return nil, err
			}
			// A name that merely fits may be anyone's table. Its offsets say whether it is ours.
			matched, _ := cfg.Match(slices.Sorted(maps.Keys(offsets)))
			if i := slices.IndexFunc(matched, func(t config.Table) bool { return strings.EqualFold(t.Name, name) }); i >= 0 {
				tables = append(tables, matched[i])
			} else if !pattern.Templated() {
				tables = append(tables, pattern)
			}
		}
	}
	return tables, nil
}

// fitting returns the names that the parts of a template can stand for inside a
// namespace. The catalog is listed only where a part has a placeholder.
func fitting(ctx context.Context, cat *catalog.Catalog, namespace string, parts []string) (names []string, err error) {
	if len(parts) == 0 {
		return []string{namespace}, nil
	}
	children := parts[:1]
	if strings.Contains(parts[0], "{") {
		list := cat.Namespaces
		if len(parts) == 1 {
			list = cat.Tables
		}
		if children, err = list(ctx, namespace); err != nil {
			return nil, err
		}
		children = slices.DeleteFunc(children, func(name string) bool { return !config.Fits(parts[0], name) })
	}
	for _, child := range children {
		below, err := fitting(ctx, cat, strings.TrimPrefix(namespace+"."+child, "."), parts[1:])
		if err != nil {
			return nil, err
		}
		names = append(names, below...)
	}
	return names, nil
}

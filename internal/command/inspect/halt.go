package inspect

import (
	"context"
	"errors"

	"ingest/checkpoint"
	"ingest/internal/daemon"
)

var errDropped = &checkpoint.Halt{
	Cause:  "ingest has written the table, as its consumer group shows, and it has since been dropped or renamed",
	Remedy: "restore it, or restart ingest to create it anew and fill it from `start`",
}

var errRoutedDropped = &checkpoint.Halt{
	Cause:  "ingest has written the table, as its router shows, and it has since been dropped or renamed",
	Remedy: "restore it, or restart ingest to create it anew and fill it with what Kafka still has",
}

// runtimeHalt returns a halt that only running the table would reveal, such as one at a bad record, or nil.
func (v view) runtimeHalt(ctx context.Context, s *daemon.Services) (*checkpoint.Halt, error) {
	if v.meta != nil {
		return daemon.NotedHalt(ctx, s.Catalog.Table(v.cfg.Name), v.meta)
	}
	if v.logs == nil {
		return nil, nil // the catalog or Kafka cannot be reached, which the caller reports
	} else if v.cfg.Dropped(v.meta) && v.standsWithRouter() {
		return nil, nil // it is created again at its next record
	} else if v.cfg.Dropped(v.meta) {
		return errRoutedDropped, nil
	}
	// A daemon has nowhere to store a halt note if the table does not exist, so try its first steps here.
	if halt, ok := errors.AsType[*checkpoint.Halt](new(Check).fill(ctx, s, v.cfg, nil)); ok || v.cfg.IsRouted() {
		return halt, nil
	}
	// Without permission to describe the group, both published and held are empty.
	published, _ := s.Kafka.GroupOffsets(ctx, s.Kafka.Group(v.cfg.Name), v.logs)
	if held, err := s.Kafka.HeldStart(ctx, v.cfg.Name, v.logs, v.cfg.Start); err == nil && len(held) == 0 && len(published) > 0 {
		return errDropped, nil
	}
	return nil, nil
}

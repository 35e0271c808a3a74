package format

import (
	"context"
	"strings"

	"ingest/internal/record"
	"ingest/internal/record/wire"
)

// A record without the field under `unwrap` or `unnest` passes as it is, so a mistyped path gives the table the wrong columns.

func (p *PathChecker) noteUnshaped(ctx context.Context, records []*record.Record) error {
	if !p.format.cfg.Reshapes() {
		return nil
	}
	b, err := p.format.Unshaped(ctx, records)
	if err != nil {
		return err
	}
	defer b.Release()
	var renderer wire.Renderer
	for _, in := range b.Pending() {
		p.unshaped.noteJSON("", renderer.JSON(in.Value), 0)
	}
	return nil
}

// checkReshaped returns a halt if the records lack a path under `unwrap` or `unnest`, and have one very like it. A field may be
// at any depth, as an earlier path may lift it.
func (p *PathChecker) checkReshaped() error {
	cfg := p.format.cfg
	for i, path := range append([]string{cfg.Unnest}, cfg.Unwrap...) {
		lower := strings.ToLower(path)
		end := func(field string) string {
			names := strings.Split(field, ".")
			return strings.Join(names[max(len(names)-1-strings.Count(lower, "."), 0):], ".")
		}
		if path == "" || cfg.Unchecked(path) || p.unshaped.first(func(field string) bool { return end(field) == lower }) != "" {
			continue
		}
		if near := p.unshaped.first(func(field string) bool { return isTypoOf(lower, end(field)) }); near != "" {
			return pathHalt([]string{"`unnest`", "`unwrap`"}[min(i, 1)], path, "they lack that field, and have "+quoted(near))
		}
	}
	return nil
}

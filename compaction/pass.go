package compaction

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/committer"
	"ingest/internal/iceberg/live"
)

// pass is the state of one call of Run.
type pass struct {
	*Compactor
	Result
	meta    table.Metadata // what the present tasks were planned from
	deletes *live.Index    // of meta's current snapshot
	// horizon is the sequence number at the start. Later files are left for the
	// next pass, so that this one ends however fast they come.
	horizon int64
	// losses counts, by path, a file's rewrites that came to nothing.
	losses     map[string]int
	failures   []error
	singledOut int // the files that were left out so that their neighbours could go on
}

func (c *Compactor) newPass() *pass {
	return &pass{Compactor: c, horizon: -1, losses: map[string]int{}}
}

const (
	mostLosses     = 3  // of one file's rewrite to conflicts, in one pass
	mostFailures   = 10 // of rewrites in one pass: more suggest an outage
	mostSingledOut = 20 // in one pass: each costs the work done on its neighbours
	mostTidying    = 8  // commits at the end of a pass; each merges a tier of manifests
)

func (p *pass) run(ctx context.Context) error {
	for len(p.failures) < mostFailures {
		tasks, err := p.plan(ctx)
		if err != nil {
			return err
		}
		if len(tasks) == 0 {
			break
		}
		if err := p.step(ctx, tasks); err != nil {
			return err
		}
	}
	for range mostTidying {
		if changed, err := p.tidy(ctx); err != nil || !changed {
			return err
		}
	}
	return nil
}

func (p *pass) plan(ctx context.Context) ([]*task, error) {
	if err := p.cfg.Committer.Refresh(ctx); err != nil {
		return nil, err
	}
	p.meta = p.cfg.Committer.Metadata()
	if _, err := committer.Recover(p.meta); err != nil {
		return nil, err
	}
	files, err := p.cfg.Committer.Files(ctx)
	if err != nil {
		return nil, err
	}
	if p.deletes, err = p.index(ctx, p.meta, files); err != nil {
		return nil, err
	}
	first := p.horizon < 0
	if first {
		p.horizon = p.meta.LastSequenceNumber()
	}
	single := byPath(p.deletes.Data)
	tasks, foreign := p.survey(p.meta, p.deletes, time.Now(), func(e iceberg.ManifestEntry) bool {
		path := e.DataFile().FilePath()
		if single[path] == nil {
			if note := path + " is left as it is: the table lists it twice"; !slices.Contains(p.Notes, note) && len(p.Notes) < mostSingledOut {
				p.Notes = append(p.Notes, note)
			}
			return false
		}
		return addedAt(e) <= p.horizon && !p.unfit[path] && p.losses[path] < mostLosses
	})
	if first && foreign > 0 {
		p.Notes = append(p.Notes, fmt.Sprintf("%d files are left as they are: they or their deletes are ORC or Avro, and ingest reads only Parquet", foreign))
	}
	return tasks, nil
}

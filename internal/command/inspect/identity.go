package inspect

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"ingest/internal/config"
	"ingest/internal/record/format"
)

// replicaIdentity warns of each Postgres table whose updates come without the old row.
func (c *Check) replicaIdentity(ctx context.Context, cfg config.Table, f *format.Format) {
	if !cfg.Mirrors() {
		return
	}
	for _, topic := range cfg.Topics {
		sample, err := f.History(ctx, topic)
		var tables [][2]string
		if err == nil {
			tables, err = f.WithoutOldRows(ctx, sample)
		}
		if err != nil {
			c.Notes = append(c.Notes, fmt.Sprintf("the source of topic %q was not checked for REPLICA IDENTITY FULL: %v", topic, err))
		}
		for _, table := range tables {
			c.warn("the source table of topic %q lacks REPLICA IDENTITY FULL, so Debezium can send null for a large array that an update "+
				"leaves unchanged; in Postgres, run `ALTER TABLE %s REPLICA IDENTITY FULL`, also for each of its partitions",
				topic, pgx.Identifier(table[:]).Sanitize())
		}
	}
}

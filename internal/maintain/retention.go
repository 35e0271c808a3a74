package maintain

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/committer"
	"ingest/internal/iceberg/tableprop"
)

// keyRetention marks a table whose daemon has a retention of its own, so that a
// pass without that config does not cut the history down to the defaults.
const keyRetention = "ingest.retention"

// mayForget reports whether snapshots may expire and files be deleted. The history of another's table is not ours to cut unasked.
func (k *Keeper) mayForget(meta table.Metadata) bool {
	return k.cfg.Retention.Explicit || catalog.Created(meta)
}

// whyKeep says why a single pass leaves the table's past alone, or returns "".
func (k *Keeper) whyKeep(meta table.Metadata) string {
	switch declared := meta.Properties()[keyRetention]; {
	case !tableprop.GCEnabled(meta.Properties()):
		return "the table has gc.enabled=false"
	case !k.mayForget(meta):
		return "ingest did not create this table; to allow it, set `retention` for it in the config"
	case declared != "" && !k.cfg.Retention.Explicit:
		return fmt.Sprintf("the table is ingested with `retention: %s`, and this config has none; use the daemon's", declared)
	}
	return ""
}

// declare keeps keyRetention in step with the daemon's config.
func (k *Keeper) declare(ctx context.Context, meta table.Metadata) error {
	var text string
	var update table.Update = table.NewRemovePropertiesUpdate([]string{keyRetention})
	if r := k.cfg.Retention; r.Explicit {
		text = fmt.Sprintf("{snapshots: %d, age: %s, file_grace: %s}", r.Snapshots, r.Age, r.FileGrace)
		update = table.NewSetPropertiesUpdate(iceberg.Properties{keyRetention: text})
	}
	return k.amend(ctx, meta, func(ctx context.Context, meta table.Metadata) (err error) {
		if meta.Properties()[keyRetention] != text {
			_, err = k.table.Commit(ctx, []table.Requirement{table.AssertTableUUID(meta.TableUUID())}, []table.Update{update})
		}
		return err
	})
}

// retention puts the config before the table's own maximum age, and that before the defaults.
func (k *Keeper) retention(meta table.Metadata) committer.Retention {
	if ms := meta.Properties().GetInt64(table.MaxSnapshotAgeMsKey, 0); ms > 0 && !k.cfg.Retention.Limited {
		const century = 100 * 365 * 24 * time.Hour // more might overflow
		return committer.Retention{Age: time.Duration(min(ms, century.Milliseconds())) * time.Millisecond}
	}
	return committer.Retention{Snapshots: k.cfg.Retention.Snapshots, Age: k.cfg.Retention.Age}
}

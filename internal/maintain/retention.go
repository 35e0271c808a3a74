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

// keyRetention is the table property in which the daemon records its `retention` setting. It keeps an `ingest compact`
// whose config has no `retention` from cutting the history down to the defaults.
const keyRetention = "ingest.retention"

// mayCleanUp reports whether snapshots may be expired and files deleted. For a table that ingest did not create, that
// takes an explicit `retention` in the config.
func (m *Maintainer) mayCleanUp(meta table.Metadata) bool {
	return m.cfg.Retention.Explicit || catalog.Created(meta)
}

// whyNoCleanup returns the reason why a single pass must not expire snapshots or delete files, or "" if it may.
func (m *Maintainer) whyNoCleanup(meta table.Metadata) string {
	switch declared := meta.Properties()[keyRetention]; {
	case !tableprop.GCEnabled(meta.Properties()):
		return "the table has gc.enabled=false"
	case !m.mayCleanUp(meta):
		return "ingest did not create this table; to allow it, set `retention` for it in the config"
	case declared != "" && !m.cfg.Retention.Explicit:
		return fmt.Sprintf("the table is ingested with `retention: %s`, and this config has none; use the daemon's", declared)
	}
	return ""
}

// recordRetention keeps the keyRetention property in step with the daemon's config.
func (m *Maintainer) recordRetention(ctx context.Context, c *committer.Committer) error {
	var text string
	var update table.Update = table.NewRemovePropertiesUpdate([]string{keyRetention})
	if r := m.cfg.Retention; r.Explicit {
		text = fmt.Sprintf("{snapshots: %d, age: %s, file_grace: %s}", r.Snapshots, r.Age, r.FileGrace)
		update = table.NewSetPropertiesUpdate(iceberg.Properties{keyRetention: text})
	}
	return c.Alter(ctx, func(meta table.Metadata) ([]table.Requirement, []table.Update, error) {
		if meta.Properties()[keyRetention] == text {
			return nil, nil, nil
		}
		return nil, []table.Update{update}, nil
	})
}

// retention returns the limits on snapshots: the config's if it sets any, else the table's own maximum snapshot age,
// else the defaults.
func (m *Maintainer) retention(meta table.Metadata) committer.Retention {
	if ms := meta.Properties().GetInt64(table.MaxSnapshotAgeMsKey, 0); ms > 0 && !m.cfg.Retention.Limited {
		const century = 100 * 365 * 24 * time.Hour // more might overflow
		return committer.Retention{Age: time.Duration(min(ms, century.Milliseconds())) * time.Millisecond}
	}
	return committer.Retention{Snapshots: m.cfg.Retention.Snapshots, Age: m.cfg.Retention.Age}
}

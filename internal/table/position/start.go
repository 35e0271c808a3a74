// Package position checks a table's offsets against Kafka: where a new topic starts, whether records were lost, and
// whether tombstones may have expired. It writes nothing.
package position

import (
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
	"ingest/internal/config"
	ice "ingest/internal/iceberg"
)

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
	head := ice.HeadOf(meta).Snapshot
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

package source

import (
	"context"
	"maps"
	"slices"

	"ingest/checkpoint"
	"ingest/internal/config"
)

// Resolve returns the offsets that start stands for at this moment.
func (c *Cluster) Resolve(ctx context.Context, logs []Log, start config.Start) (checkpoint.Offsets, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var out checkpoint.Offsets
	for _, log := range logs {
		pick := func(p int) (int64, error) { return log.Partitions[p].Start, nil }
		if start.Latest {
			// Not the end: records of an open transaction are still to come.
			pick = func(p int) (int64, error) { return log.Partitions[p].Stable, nil }
		} else if !start.Time.IsZero() {
			listed, err := c.admin.ListOffsetsAfterMilli(ctx, max(0, start.Time.UnixMilli()), log.Topic)
			if err != nil {
				return nil, kafkaError("find offsets by time", err)
			}
			pick = func(p int) (int64, error) {
				// If no record is that recent, kadm asks for the end offset in a second request, which would skip records
				// produced in between.
				if got, ok := listed.Lookup(log.Topic, int32(p)); ok && got.Err == nil && got.Timestamp < 0 {
					return log.Partitions[p].End, nil
				}
				return listedOffset(listed, log.Topic, p)
			}
		}
		positions := make(map[int32]checkpoint.Position, len(log.Partitions))
		for p := range log.Partitions {
			next, err := pick(p)
			if err != nil {
				return nil, err
			}
			positions[int32(p)] = checkpoint.Position{Next: next, Epoch: checkpoint.NoEpoch}
		}
		out = out.Move(log.Topic, log.ID, positions)
	}
	return out, nil
}

// HoldStart is Resolve for a table that may not exist yet. `latest` and a time must be resolved only once, or a restart
// would skip the records produced in between. So the result is saved as the consumer group's offsets until the table's
// first snapshot has it.
func (c *Cluster) HoldStart(ctx context.Context, table string, logs []Log, start config.Start) (checkpoint.Offsets, error) {
	if !start.Latest && start.Time.IsZero() {
		return c.Resolve(ctx, logs, start)
	}
	held, err := c.HeldStart(ctx, table, logs, start)
	if err != nil {
		return nil, err
	}
	rest := slices.DeleteFunc(slices.Clone(logs), func(log Log) bool { _, ok := held[log.Topic]; return ok })
	if len(rest) == 0 {
		return held, nil
	}
	from := start
	if len(held) > 0 {
		from = config.Start{} // a topic that came after the start is read whole
	}
	resolved, err := c.Resolve(ctx, rest, from)
	if err != nil {
		return nil, err
	}
	if err := c.hold(ctx, table, resolved, start); err != nil {
		return nil, err
	}
	maps.Copy(held, resolved)
	return held, nil
}

// HoldEarliest saves the earliest offsets of topics as what HoldStart returns for start.
func (c *Cluster) HoldEarliest(ctx context.Context, table string, topics []string, start config.Start) error {
	logs, err := c.Logs(ctx, topics)
	if err != nil {
		return err
	}
	earliest, err := c.Resolve(ctx, logs, config.Start{})
	if err != nil {
		return err
	}
	return c.hold(ctx, table, earliest, start)
}

func (c *Cluster) hold(ctx context.Context, table string, offsets checkpoint.Offsets, start config.Start) error {
	return c.commitGroup(ctx, c.Group(table), offsets, func(t checkpoint.Topic) string { return startNote(start, t.ID) })
}

// HeldStart returns what HoldStart has kept for a table in logs.
func (c *Cluster) HeldStart(ctx context.Context, table string, logs []Log, start config.Start) (checkpoint.Offsets, error) {
	return c.groupOffsets(ctx, c.Group(table), logs, func(log Log, metadata string) bool { return metadata == startNote(start, log.ID) })
}

// startNote is the offset metadata that marks a held start, as opposed to the offsets of an earlier table or topic of the
// same name.
func startNote(start config.Start, topicID string) string {
	return "ingest start " + start.String() + " " + topicID
}

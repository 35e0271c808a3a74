package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"ingest/checkpoint"
)

// Group names the consumer group that holds a copy of a table's offsets. It has no members.
func (c *Cluster) Group(table string) string { return c.cfg.Group + "." + table }

// GroupOffsets returns what a consumer group has committed in logs.
func (c *Cluster) GroupOffsets(ctx context.Context, group string, logs []Log) (checkpoint.Offsets, error) {
	return c.groupOffsets(ctx, group, logs, func(Log, string) bool { return true })
}

func (c *Cluster) groupOffsets(
	ctx context.Context, group string, logs []Log, keep func(log Log, metadata string) bool,
) (checkpoint.Offsets, error) {
	fetched, err := c.fetchOffsets(ctx, group)
	if err != nil {
		return nil, err
	}
	out := checkpoint.Offsets{}
	for _, log := range logs {
		positions := map[int32]checkpoint.Position{}
		for partition, got := range fetched[log.Topic] {
			if got.At >= 0 && keep(log, got.Metadata) {
				positions[partition] = checkpoint.Position{Next: got.At, Epoch: checkpoint.NoEpoch}
			}
		}
		if len(positions) > 0 {
			out = out.Move(log.Topic, log.ID, positions)
		}
	}
	return out, nil
}

func (c *Cluster) fetchOffsets(ctx context.Context, group string) (kadm.OffsetResponses, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// Offsets that a transaction has yet to commit or abort are waited for.
	fetched, err := c.admin.FetchOffsets(kadm.RequireStable(ctx), group)
	if err == nil {
		err = fetched.Error()
	}
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, kafkaError(fmt.Sprintf("read offsets of group %q", group), err)
	}
	return fetched, nil
}

// Publish copies a table's offsets in topics to its consumer group, for the
// lag tools. It does nothing while some other program is a member of that group.
func (c *Cluster) Publish(ctx context.Context, table string, topics []string, offsets checkpoint.Offsets) error {
	own := maps.Clone(offsets)
	maps.DeleteFunc(own, func(topic string, _ checkpoint.Topic) bool { return !slices.Contains(topics, topic) })
	if len(own) == 0 {
		return nil
	}
	// Do not overwrite the offsets of a replaced topic: on a mirror they may be translated ones, which the operator needs
	// to resume.
	describing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	details, err := c.admin.ListTopics(describing, slices.Collect(maps.Keys(own))...)
	if err != nil {
		return kafkaError("describe topics", err)
	}
	maps.DeleteFunc(own, func(name string, at checkpoint.Topic) bool { return replaced(at.ID, topicID(details[name].ID)) })
	if len(own) == 0 {
		return nil
	}
	err = c.commitGroup(ctx, c.Group(table), own, func(checkpoint.Topic) string { return "ingest" })
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) {
		return nil
	}
	return err
}

func (c *Cluster) commitGroup(ctx context.Context, group string, offsets checkpoint.Offsets, metadata func(checkpoint.Topic) string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var commit kadm.Offsets
	for name, topic := range offsets {
		for partition, p := range topic.Positions {
			commit.Add(kadm.Offset{Topic: name, Partition: partition, At: p.Next, LeaderEpoch: p.Epoch, Metadata: metadata(topic)})
		}
	}
	if err := c.admin.CommitAllOffsets(ctx, group, commit); err != nil {
		return kafkaError(fmt.Sprintf("commit offsets of group %q", group), err)
	}
	return nil
}

// GroupPositions returns all that a consumer group has committed, by topic and partition.
func (c *Cluster) GroupPositions(ctx context.Context, group string) (map[string]map[int32]int64, error) {
	fetched, err := c.fetchOffsets(ctx, group)
	out := map[string]map[int32]int64{}
	for topic, partitions := range fetched {
		for partition, got := range partitions {
			if got.At >= 0 {
				put(out, partitionKey{topic, partition}, got.At)
			}
		}
	}
	return out, err
}

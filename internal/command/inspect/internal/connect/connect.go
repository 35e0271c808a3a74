// Package connect checks that a table holds all that a consumer group has read, before ingest takes over from that
// group. The group may belong to the Iceberg sink for Kafka Connect.
//
// A task of that sink commits its offsets in the transaction in which it reports
// its files to a control topic. A coordinator commits the files to the table
// later, and notes in the snapshot how far it has read the control topic. In
// between, the group is ahead of the table.
package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"
	"github.com/twmb/franz-go/pkg/kerr"

	ice "ingest/internal/iceberg"
	"ingest/internal/kafka/source"
	"ingest/internal/record"
)

const (
	summaryPrefix       = "kafka.connect.offsets." // then the control topic, a dot and the group
	coordinatorSuffix   = "-coord"                 // ends the name of the group in which the coordinator reads the control topic
	defaultControlTopic = "control-iceberg"

	unproven = "nothing shows that the table has all that the group has read: if you know that it does, set each partition with --to OFFSET"
)

// Handover is a table that is to continue from a consumer group's offsets.
type Handover struct {
	Kafka *source.Cluster
	Group string
	Table string
	Meta  table.Metadata
	// ControlTopic is needed only if neither the table nor the coordinator's group names it.
	ControlTopic string
}

// Stopped fails while the group has members.
func (h Handover) Stopped(ctx context.Context) error {
	for _, group := range []string{h.Group, h.Group + coordinatorSuffix} {
		members, err := h.Kafka.Members(ctx, group)
		if err != nil {
			return err
		}
		if members > 0 {
			return fmt.Errorf("consumer group %q is active, so its offsets may still move: "+
				"stop its connector or consumers (pausing is not enough), and wait until its %d members have left",
				group, members)
		}
	}
	return nil
}

// Committed fails if the sink has reported files that the table lacks. It covers the group's offsets as they were
// before the call. caution says what it could not check.
func (h Handover) Committed(ctx context.Context) (caution string, err error) {
	inTable, others, err := h.fromSummaries()
	if err != nil {
		return "", err
	}
	if len(inTable) == 0 && len(others) > 0 {
		return "", fmt.Errorf("the table was written by another Kafka Connect sink (control topic and group %s), "+
			"and none of its snapshots by group %q: give that sink's group to --group; otherwise %s",
			others[0], h.Group, unproven)
	}
	coordinated, err := h.Kafka.GroupPositions(ctx, h.Group+coordinatorSuffix)
	if err != nil {
		return "", err
	}
	topics := slices.Concat(slices.Collect(maps.Keys(inTable)), slices.Collect(maps.Keys(coordinated)))
	if h.ControlTopic != "" {
		topics = append(topics, h.ControlTopic)
	}
	guessed := len(topics) == 0
	if guessed {
		topics = []string{defaultControlTopic}
		if strings.HasPrefix(h.Group, "connect-") {
			caution = "nothing names a control topic: if the group is an Iceberg sink's with another than " + defaultControlTopic +
				", give --connect-control-topic"
		}
	}
	slices.Sort(topics)
	for _, topic := range slices.Compact(topics) {
		logs, err := h.Kafka.Logs(ctx, []string{topic})
		switch {
		case guessed && (errors.Is(err, source.ErrNoTopic) || errors.Is(err, kerr.TopicAuthorizationFailed)):
			return caution, nil
		case errors.Is(err, source.ErrNoTopic):
			return "", fmt.Errorf("the sink's control topic %q does not exist, so %s", topic, unproven)
		case err == nil:
			err = h.scan(ctx, logs[0], inTable[topic], coordinated[topic])
		}
		if err != nil {
			return "", err
		}
	}
	return caution, nil
}

// fromSummaries reads the snapshot summaries. It returns the offsets up to which this group's sink has committed each
// control topic, and the other sinks that wrote the table.
func (h Handover) fromSummaries() (positions map[string]map[int32]int64, others []string, err error) {
	positions = map[string]map[int32]int64{}
	for snapshot := range ice.HeadOf(h.Meta).Ancestry() {
		for key, value := range ice.Summary(snapshot) {
			sink, bySink := strings.CutPrefix(key, summaryPrefix)
			topic, byGroup := strings.CutSuffix(sink, "."+h.Group)
			if bySink && !byGroup {
				others = append(others, sink)
			} else if bySink && positions[topic] == nil {
				next := map[int32]int64{}
				if err := json.Unmarshal([]byte(value), &next); err != nil {
					return nil, nil, fmt.Errorf("snapshot %d has a %s that cannot be read: %w", snapshot.SnapshotID, key, err)
				}
				positions[topic] = next
			}
		}
	}
	return positions, others, nil
}

// scan looks for uncommitted files in the control topic, from the offsets in the table's snapshots on. If the sink's
// snapshots have expired, it starts at the offsets of the coordinator's group, which advance only after every table
// has its files.
func (h Handover) scan(ctx context.Context, log source.Log, inTable, coordinated map[int32]int64) error {
	var files, rows int64
	known := schemas{}
	for i, b := range log.Partitions {
		p := int32(i)
		from, recorded := inTable[p]
		done, passed := coordinated[p]
		if inTable == nil {
			from = done
		}
		if !recorded && !passed && b.Start > 0 {
			return fmt.Errorf("control topic %q has lost the events before offset %d of partition %d, "+
				"and neither the table nor group %q says that they were committed, so %s",
				log.Topic, b.Start, p, h.Group+coordinatorSuffix, unproven)
		}
		if through := max(from, done); through < b.Start || through > b.End {
			return fmt.Errorf("the sink's control topic %q no longer has partition %d from offset %d on, so %s",
				log.Topic, p, through, unproven)
		}
		err := h.Kafka.Read(ctx, log.Topic, log.ID, p, max(from, b.Start), b.End, func(r *record.Record) error {
			e, err := known.decode(r.Value)
			if err != nil {
				return fmt.Errorf("control topic %q partition %d offset %d cannot be read: %w; so %s",
					log.Topic, p, r.Offset, err, unproven)
			}
			moreFiles, moreRows := e.filesFor(h.Group, h.Table, h.Meta.TableUUID())
			files, rows = files+moreFiles, rows+moreRows
			return nil
		})
		if errors.Is(err, source.ErrUnreadable) {
			return fmt.Errorf("control topic %q has an open transaction in partition %d, which may hide files: "+
				"try again once it has ended or timed out", log.Topic, p)
		} else if err != nil {
			return err
		}
	}
	if files > 0 {
		return fmt.Errorf("group %q is ahead of table %s: control topic %q holds %d uncommitted files with %d rows, which would be lost; "+
			"resume the connector until it has committed them, stop it, and try again", h.Group, h.Table, log.Topic, files, rows)
	}
	return nil
}

package inspect

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"ingest/internal/kafka/source"
	"ingest/internal/record"
)

// With less retention than this, an overnight outage can lose records.
const (
	shortRetention = 24 * time.Hour
	smallRetention = 1 << 30
)

// upstream warns of topic and producer settings that can lose or duplicate records before ingest reads them.
func (c *Check) upstream(ctx context.Context, kafka *source.Cluster, logs []source.Log, sample []*record.Record) {
	topics := make([]string, len(logs))
	for i, log := range logs {
		topics[i] = log.Topic
	}
	settings, err := kafka.Safeguards(ctx, topics)
	if err != nil {
		c.Notes = append(c.Notes, fmt.Sprintf("the topics' settings were not checked: %v", err))
	}
	for _, s := range settings {
		c.safeguards(s)
	}

	if len(sample) == 0 {
		if sample, err = kafka.Newest(ctx, logs, 100); err != nil {
			c.Notes = append(c.Notes, fmt.Sprintf("producers were not checked for idempotence: %v", err))
		}
	}
	for _, topic := range topics {
		if slices.ContainsFunc(sample, func(r *record.Record) bool { return r.Topic == topic && !r.Idempotent }) {
			c.warn("topic %q has records from a producer without idempotence, "+
				"whose retries can put a record into Kafka twice, and so into the table; set enable.idempotence=true", topic)
		}
	}
}

func (c *Check) safeguards(s source.Safeguards) {
	if s.Replicas < 3 {
		c.warn("topic %q has replication factor %d, so a broker's failure can lose records or stop producers; use 3", s.Topic, s.Replicas)
	}
	if s.ConfigErr != nil {
		c.Notes = append(c.Notes, fmt.Sprintf("min.insync.replicas and retention of topic %q were not checked, "+
			"which takes the DescribeConfigs permission: %v",
			s.Topic, s.ConfigErr))
		return
	}
	number := func(key string) (int64, bool) {
		n, err := strconv.ParseInt(s.Config[key], 10, 64)
		return n, err == nil && n >= 0
	}
	if n, set := number("min.insync.replicas"); set && n < 2 {
		c.warn("topic %q has min.insync.replicas=%d, so a record that only its leader has counts as written, "+
			"and can be lost with it; use 2", s.Topic, n)
	}
	if s.Config["unclean.leader.election.enable"] == "true" {
		c.warn("topic %q has unclean.leader.election.enable=true, so a change of leader can drop records; set it to false", s.Topic)
	}
	if policy := s.Config["cleanup.policy"]; policy != "" && !strings.Contains(policy, "delete") {
		return
	}
	if ms, set := number("retention.ms"); set && ms < shortRetention.Milliseconds() {
		c.warn("topic %q has a short retention of %s, so a longer outage or halt loses records; "+
			"raise retention.ms to a day or more", s.Topic, time.Duration(ms)*time.Millisecond)
	}
	if bytes, set := number("retention.bytes"); set && bytes < smallRetention {
		c.warn("topic %q has a short retention of %s per partition, so an outage or a burst can lose records; "+
			"raise retention.bytes", s.Topic, humanize.IBytes(uint64(bytes)))
	}
}

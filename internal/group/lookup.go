package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/kafka"
	"ingest/internal/retry"
)

// lookupPeriod is how often the topics of all tables are looked up, and so how soon added partitions are seen.
const lookupPeriod = 20 * time.Second

// watchTopics keeps the tables' partition counts up to date. It starts the session once it knows the first of them.
func (m *Membership) watchTopics() {
	period := time.NewTicker(lookupPeriod)
	defer period.Stop()
	for started := false; ; started = true {
		all := false
		select {
		case <-m.ctx.Done():
			return
		case <-m.lookups:
		case <-period.C:
			all = true
		}
		if m.lookUp(all); !started {
			m.inherit()
			m.running.Go(m.stayJoined)
		}
		retry.Sleep(m.ctx, 20*time.Millisecond) // tables that start together share a request
	}
}

// lookUp asks for the partition counts of the stale tables, or of all, in one request.
func (m *Membership) lookUp(all bool) {
	asking, topics := map[*place][]string{}, map[string]bool{}
	m.mu.Lock()
	for _, p := range m.places {
		if len(p.topics) > 0 && (all || p.stale) {
			asking[p] = p.topics
			for _, topic := range p.topics {
				topics[topic] = true
			}
		}
	}
	m.mu.Unlock()
	countOf := m.describeTopics(slices.Collect(maps.Keys(topics)))

	m.mu.Lock()
	defer m.mu.Unlock()
	for p, asked := range asking {
		if !slices.Equal(asked, p.topics) {
			continue // it has subscribed again, to other topics
		}
		counts := map[string]int32{}
		for _, topic := range p.topics {
			// A count that was known stands through an error: the fetch reports what is wrong with the topic.
			if count, err := countOf(topic); err == nil {
				counts[topic] = count
			} else if known, ok := p.Counts[topic]; ok {
				counts[topic] = known
			} else {
				m.failReaders(p, fmt.Errorf("kafka: describe topic %q: %w", topic, kafka.Explain(err)))
			}
		}
		if len(counts) > 0 && !maps.Equal(counts, p.Counts) {
			p.Counts, m.unsettled = counts, true
		}
		p.stale = false
		m.grantIfAlone(p)
	}
	if len(asking) > 0 {
		m.wakeAll()
	}
}

// failReaders fails a table's subscription, and those that follow it.
func (m *Membership) failReaders(table *place, err error) {
	for _, p := range m.places {
		if p.subscriber != nil && (p == table || p.Follows == table.Key) {
			p.subscriber.fail(err)
		}
	}
}

func (m *Membership) describeTopics(topics []string) (countOf func(topic string) (int32, error)) {
	request, found := kmsg.NewPtrMetadataRequest(), map[string]kmsg.MetadataResponseTopic{}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	var err error
	if len(topics) > 0 { // a request without topics asks for all
		ctx, cancel := context.WithTimeout(m.ctx, requestTimeout)
		defer cancel()
		var response *kmsg.MetadataResponse
		if response, err = request.RequestWith(ctx, m.admin); err == nil {
			for _, topic := range response.Topics {
				if topic.Topic != nil {
					found[*topic.Topic] = topic
				}
			}
		}
	}
	return func(name string) (int32, error) {
		switch topic := found[name]; {
		case err != nil:
			return 0, err
		case topic.ErrorCode != 0:
			return 0, kerr.ErrorForCode(topic.ErrorCode)
		case len(topic.Partitions) == 0:
			return 0, kerr.UnknownTopicOrPartition
		default:
			return int32(len(topic.Partitions)), nil
		}
	}
}

// inherit takes over what the group still holds for this member's run before a restart. Its tables then get their partitions
// at once, and those that are slow to start keep their places. Without it the restart only moves more partitions.
func (m *Membership) inherit() {
	if m.session.instanceID == nil {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, requestTimeout)
	defer cancel()
	described, err := Describe(ctx, m.admin, m.cfg.Group)
	if err != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// The Scope changes when a table is added to the config. A namesake that runs one of these tables is the earlier run too.
	at := slices.IndexFunc(described.members, func(d describedMember) bool {
		return d.instanceID != nil && d.Name == m.name && (*d.instanceID == *m.session.instanceID ||
			slices.ContainsFunc(d.Tables, func(c claim) bool { return m.places[c.Key] != nil }))
	})
	if at < 0 {
		return
	}
	earlier := described.members[at]
	m.session.instanceID = earlier.instanceID
	for i, c := range earlier.Tables {
		p := m.places[c.Key]
		if p == nil {
			p = &place{claim: c, expires: time.Now().Add(m.cfg.SessionTimeout)}
			m.places[c.Key] = p
		} else if p.Counts == nil {
			p.Counts = c.Counts
		}
		if i < len(earlier.grants) && !earlier.grants[i].Namesake {
			p.grant = &earlier.grants[i]
		}
	}
	m.wakeAll()
}

package config

import (
	"reflect"
	"slices"
)

// SameButPace reports whether two tables differ at most in their interval or freshness target.
func (t Table) SameButPace(other Table) bool {
	if t.TopicPattern != nil && other.TopicPattern != nil && t.Entry() == other.Entry() {
		t.TopicPattern = other.TopicPattern
	}
	if t.ExcludeTopics != nil && other.ExcludeTopics != nil && t.ExcludeTopics.String() == other.ExcludeTopics.String() {
		t.ExcludeTopics = other.ExcludeTopics
	}
	t.Checkpoint.Interval, t.Checkpoint.Freshness = other.Checkpoint.Interval, other.Checkpoint.Freshness
	return reflect.DeepEqual(t, other)
}

// NeedsRestart returns the blocks that differ in next and that a running process cannot change. elsewhere is true if
// next points to another Kafka cluster or catalog, so that the same names mean other topics or tables.
func (c *Config) NeedsRestart(next *Config) (blocks []string, elsewhere bool) {
	for _, block := range []struct {
		name     string
		was, now any
	}{
		{"kafka", c.Kafka, next.Kafka},
		{"catalog", c.Catalog, next.Catalog},
		{"memory", c.Memory, next.Memory},
		{"http", c.HTTP, next.HTTP},
		{"state_dir", c.StateDir, next.StateDir},
	} {
		if !reflect.DeepEqual(block.was, block.now) {
			blocks = append(blocks, block.name)
		}
	}
	sameCluster := slices.ContainsFunc(c.Kafka.Brokers, func(broker string) bool { return slices.Contains(next.Kafka.Brokers, broker) })
	was, now := c.Catalog, next.Catalog
	was.Properties, now.Properties = nil, nil
	return blocks, !sameCluster || !reflect.DeepEqual(was, now)
}

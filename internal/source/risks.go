package source

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kadm"
)

// Safeguards are the settings that keep a topic's records from being lost.
type Safeguards struct {
	Topic string
	// Replicas is the fewest that a partition has.
	Replicas int
	// Config holds the topic's settings, defaults included, unless ConfigErr says why not.
	Config    map[string]string
	ConfigErr error
}

// Safeguards describes topics, in their order.
func (c *Cluster) Safeguards(ctx context.Context, topics []string) ([]Safeguards, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	details, err := c.admin.ListTopics(ctx, topics...)
	if err = errors.Join(err, details.Error()); err != nil {
		return nil, kafkaError("describe topics", err)
	}
	out := make([]Safeguards, len(topics))
	for i, topic := range topics {
		s := Safeguards{Topic: topic, Replicas: math.MaxInt, Config: map[string]string{}}
		for _, p := range details[topic].Partitions {
			s.Replicas = min(s.Replicas, len(p.Replicas))
		}
		// One at a time, since kadm fails a whole request for one topic that is forbidden.
		var described kadm.ResourceConfigs
		if described, s.ConfigErr = c.admin.DescribeTopicConfigs(ctx, topic); s.ConfigErr == nil && len(described) == 1 {
			s.ConfigErr = described[0].Err
			for _, setting := range described[0].Configs {
				s.Config[setting.Key] = setting.MaybeValue()
			}
		}
		out[i] = s
	}
	return out, nil
}

package source

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Safeguards are the settings that keep a topic's records from being lost.
type Safeguards struct {
	Topic string
	// Replicas is the lowest replica count among the topic's partitions.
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
	configs := c.configs(ctx, topics)
	for i, topic := range topics {
		out[i] = Safeguards{Topic: topic, Replicas: math.MaxInt, Config: configs[topic].values, ConfigErr: configs[topic].err}
		for _, p := range details[topic].Partitions {
			out[i].Replicas = min(out[i].Replicas, len(p.Replicas))
		}
	}
	return out, nil
}

// topicConfig is a topic's settings, or why Kafka does not give them. That takes a permission which a consumer may lack.
type topicConfig struct {
	values map[string]string
	err    error
}

// configs returns the named settings of topics, or all of them. It does not use kadm, which fails a whole request for one
// topic that is forbidden.
func (c *Cluster) configs(ctx context.Context, topics []string, names ...string) map[string]topicConfig {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names,
		})
	}
	found := map[string]topicConfig{}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		for _, topic := range topics {
			found[topic] = topicConfig{err: err}
		}
		return found
	}
	for _, resource := range response.Resources {
		config := topicConfig{map[string]string{}, kerr.ErrorForCode(resource.ErrorCode)}
		for _, setting := range resource.Configs {
			if setting.Value != nil {
				config.values[setting.Name] = *setting.Value
			}
		}
		found[resource.ResourceName] = config
	}
	return found
}

// Retention is when Kafka may delete a topic's records. Zero is no limit.
type Retention struct {
	Age   time.Duration
	Bytes int64 // per partition
}

// Retentions describes topics in one request. It leaves out those that it cannot.
func (c *Cluster) Retentions(ctx context.Context, topics []string) map[string]Retention {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	found := map[string]Retention{}
	for topic, config := range c.configs(ctx, topics, "cleanup.policy", "retention.ms", "retention.bytes") {
		if config.err == nil {
			found[topic] = parseRetention(config.values)
		}
	}
	return found
}

const century = 100 * 365 * 24 * time.Hour // "for ever" is often spelled as the largest number

func parseRetention(settings map[string]string) (r Retention) {
	if policy, ok := settings["cleanup.policy"]; ok && !strings.Contains(policy, "delete") {
		return r
	}
	if millis, err := strconv.ParseInt(settings["retention.ms"], 10, 64); err == nil && millis >= 0 && millis < century.Milliseconds() {
		r.Age = time.Duration(max(millis, 1)) * time.Millisecond
	}
	if bytes, err := strconv.ParseInt(settings["retention.bytes"], 10, 64); err == nil && bytes >= 0 {
		r.Bytes = max(bytes, 1)
	}
	return r
}

// MayCompact reports whether the topic may be compacted. It is true unless Kafka says that it is not.
func (c *Cluster) MayCompact(ctx context.Context, topic string) bool {
	policy, known := c.configs(ctx, []string{topic}, "cleanup.policy")[topic].values["cleanup.policy"]
	return !known || strings.Contains(policy, "compact")
}

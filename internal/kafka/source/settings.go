package source

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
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

// Retention is when Kafka may delete a topic's records. Zero is no limit.
type Retention struct {
	Age   time.Duration
	Bytes int64 // per partition
}

// Retentions describes topics in one request. It leaves out those that it cannot.
func (c *Cluster) Retentions(ctx context.Context, topics []string) map[string]Retention {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
			ConfigNames: []string{"cleanup.policy", "retention.ms", "retention.bytes"},
		})
	}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil
	}
	found := map[string]Retention{}
	for _, resource := range response.Resources {
		settings := map[string]string{}
		for _, setting := range resource.Configs {
			if setting.Value != nil {
				settings[setting.Name] = *setting.Value
			}
		}
		if resource.ErrorCode == 0 {
			found[resource.ResourceName] = parseRetention(settings)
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
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	described, _ := c.admin.DescribeTopicConfigs(ctx, topic) // this needs a permission that a consumer may lack
	for _, resource := range described {
		for _, setting := range resource.Configs {
			if setting.Key == "cleanup.policy" && setting.Value != nil {
				return strings.Contains(*setting.Value, "compact")
			}
		}
	}
	return true
}

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestCheckWarnsOfUpstreamRisks(t *testing.T) {
	r := newRig(t, kfake.NumBrokers(3))
	must(r.broker.Admin.CreateTopic(t.Context(), 2, 3, map[string]*string{"min.insync.replicas": new("2")}, "safe"))
	must(r.broker.Admin.CreateTopic(t.Context(), 2, 1, map[string]*string{"min.insync.replicas": new("1"), "retention.ms": new("3600000")}, "risky"))
	careless := r.broker.NewClient(kgo.DisableIdempotentWrite())
	require.NoError(t, careless.ProduceSync(t.Context(), &kgo.Record{Topic: "risky", Value: []byte(`{"id":1}`)}).FirstErr())
	r.produce("safe", 0, 2)
	r.configure("safe", "risky")

	require.NotRegexp(t, "warning|note", r.run(0, "check --table shop.safe").stdout)
	r.run(0, "run --until-caught-up") // the producer shows also with nothing left to read
	require.Regexp(t, `(?s)replication factor 1.*min.insync.replicas=1.*retention of 1h.*without idempotence`, r.run(0, "check").stdout)

	r.broker.ControlKey(int16(kmsg.DescribeConfigs), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response := request.ResponseKind().(*kmsg.DescribeConfigsResponse)
		response.Resources = []kmsg.DescribeConfigsResponseResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "risky", ErrorCode: kerr.TopicAuthorizationFailed.Code,
		}}
		return response, nil, true
	})
	require.Regexp(t, `(?s)replication factor 1.*note: [^\n]*DescribeConfigs`, r.run(0, "check --table shop.risky").stdout)
}

func TestCheckJudgesEventTime(t *testing.T) {
	r := newRig(t)
	r.configure("orders, event_time: at")
	require.Contains(t, r.run(0, "check").stdout, "unless the first records bring")
	r.stamped(r.broker.Client, 0, 1)
	require.NotContains(t, r.run(0, "check").stdout, "event_time")
	r.run(0, "run --until-caught-up")
	r.configure("orders, event_time: id")
	require.Contains(t, r.run(1, "check").stdout, `event_time is "id", whose type is long`)
}

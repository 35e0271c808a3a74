package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"ingest/internal/daemon/health"
)

// guardedRig gives ingest the rights that docs/cluster.md lists, and of those on the control topic only these.
func guardedRig(t *testing.T, kafka string, onControl ...kmsg.ACLOperation) *rig {
	rights := []kfake.ACL{
		{Resource: kmsg.ACLResourceTypeTopic, Name: "orders", Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationRead, Allow: true},
		{Resource: kmsg.ACLResourceTypeGroup, Name: "ingest.", Pattern: kmsg.ACLResourcePatternTypePrefixed, Operation: kmsg.ACLOperationRead, Allow: true},
	}
	for _, operation := range onControl {
		right := rights[0]
		right.Name, right.Operation = "ingest-control", operation
		rights = append(rights, right)
	}
	r := newRig(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "ann", "word", rights...), kfake.Superuser("PLAIN", "root", "word"))
	r.broker.Client = r.broker.NewClient(kgo.SASL(plain.Auth{User: "root", Pass: "word"}.AsMechanism()))
	r.configureGroup("sasl: {mechanism: plain, username: ann, password: word}, "+kafka, "interval: 1s", "")
	return r
}

// configureGroup writes a config of shop.orders whose members are named by $MEMBER.
func (r *rig) configureGroup(kafka, checkpoint, more string) {
	r.writeConfig(fmt.Sprintf(`
kafka: {brokers: [%q], instance_id: '${MEMBER:-}', session_timeout: 1m, %s}
http: {listen: '127.0.0.1:0'}
tables: [{name: shop.orders, topics: [orders], checkpoint: {%s}}]
%s`, r.broker.Addr, kafka, checkpoint, more))
}

// pair starts two members, and returns when each lists both with a partition. The one that the group names comes first.
func (r *rig) pair(names ...string) (named, other *process) {
	var members []*process
	for _, name := range names {
		cmd := r.command("run")
		cmd.Env = append(cmd.Env, "MEMBER="+name)
		p := r.spawn(cmd)
		p.await("its place in the group", func() bool { return p.report().Group.Members > 0 })
		members = append(members, p)
	}
	for _, p := range members {
		p.await("a partition each", func() bool {
			got := p.report()
			return len(got.Members) == 2 && got.Members[0].Partitions == 1 && got.Members[1].Partitions == 1 && got.Source.Partitions == 1
		})
	}
	if group := members[0].report().Group; group.Committer != group.Member {
		slices.Reverse(members)
	}
	return members[0], members[1]
}

func (p *process) report() health.Report {
	_, body := p.get("/api/status")
	return parse[struct{ Tables []health.Report }](p.rig, body).Tables[0]
}

type describedGroup struct {
	Name, Committer, Note string
	Members               []health.MemberReport
}

func (r *rig) group() describedGroup {
	return parse[struct {
		Tables []struct{ Group describedGroup }
	}](r, r.run(0, "status --json").stdout).Tables[0].Group
}

func TestTwoMembersAreShown(t *testing.T) {
	r := guardedRig(t, "", kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate)
	r.produce("orders", 0, 10)
	require.Contains(t, r.run(0, "check").stdout, `control topic: "ingest-control" does not exist, and would be created`)
	require.Nil(t, r.broker.TopicInfo("ingest-control"))
	r.run(0, "run --until-caught-up")
	require.Equal(t, describedGroup{Name: "ingest.shop.orders", Members: []health.MemberReport{}}, r.group())

	committer, sender := r.pair("east\x1b[2J", "west\x1b[2J")
	r.produce("orders", 10, 30)
	committer.awaitRows(0, 20)
	boss, hand := committer.report(), sender.report()
	require.Equal(t, health.GroupReport{Role: "sender", Member: hand.Group.Member, Committer: boss.Group.Member, Members: 2}, hand.Group)
	require.Equal(t, "committer", boss.Group.Role)
	require.Zero(t, hand.Rows)
	require.Equal(t, boss.Members, hand.Members)
	require.Equal(t, describedGroup{Name: "ingest.shop.orders", Committer: boss.Group.Member, Members: boss.Members}, r.group())
	_, series := sender.get("/metrics")
	require.Contains(t, series, `ingest_group_role{role="sender",table="shop.orders"} 1`)
	require.Contains(t, series, `ingest_group_members{table="shop.orders"} 2`)
	require.Contains(t, r.run(0, "check").stdout, `control topic: "ingest-control" exists`+"\n")

	// The partition is the one that the member itself reads, and its name is spelled out.
	line := func(of health.Report, where, role string) string {
		return fmt.Sprintf("\nshop.orders %s\\x1b[2J %s %s orders %d\n", of.Group.Member[:4], where, role, of.Partitions[0].Partition)
	}
	status := squeeze(r.run(0, "status").stdout)
	hosts := map[string]string{}
	for _, member := range boss.Members {
		hosts[member.Name] = member.Host
	}
	require.Contains(t, status, line(boss, hosts[boss.Group.Member], "committer"))
	require.Contains(t, status, line(hand, hosts[hand.Group.Member], "sender"))
	doctor := squeeze(r.run(0, "doctor --url "+committer.address()+" --url "+sender.address()).stdout)
	require.Contains(t, doctor, line(boss, "http://"+committer.address(), "committer"))
	require.Contains(t, doctor, line(hand, "http://"+sender.address(), "sender"))
	require.NotContains(t, doctor, "direct_commits")
	require.Contains(t, squeeze(r.run(0, "doctor --url "+sender.address()).stdout), line(boss, "not asked", "named committer"))

	// The status of a table does not depend on the right to describe its group.
	r.broker.ControlKey(kmsg.DescribeGroups.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.broker.KeepControl()
		response := request.ResponseKind().(*kmsg.DescribeGroupsResponse)
		response.Groups = []kmsg.DescribeGroupsResponseGroup{{Group: "ingest.members", ErrorCode: kerr.GroupAuthorizationFailed.Code}}
		return response, nil, true
	})
	require.Regexp(t, `\nshop.orders: its members are not known: .*grant this user`, r.run(0, "status").stdout)

	for _, p := range []*process{sender, committer} {
		p.signal(syscall.SIGTERM)
		summary := p.exit(0).stdout
		require.Equal(t, p == sender, strings.Contains(summary, "another committed"), summary)
	}
	r.holds("shop.orders", 0, 30)
}

func TestMembersWithoutAControlTopicSaySo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		setting, why string
		fault        bool
	}{
		"off":    {"control_topic: off", "kafka.control_topic is off", false},
		"denied": {"", "grant it the ACLs Read and Write", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := guardedRig(t, c.setting)
			r.produce("orders", 0, 10)
			require.Regexp(t, `control topic: .*`+c.why+`.*each commit their own`, r.run(0, "check").stdout)

			one, other := r.pair("east", "west")
			for _, p := range []*process{one, other} {
				p.await("direct commits", func() bool { return p.report().Group.Role == "direct" })
			}
			require.Contains(t, r.group().Note, c.why)
			doctor := r.run(0, "doctor --url "+one.address()+" --url "+other.address()).stdout
			require.Regexp(t, `east +\S+ +direct .*\n.*west +\S+ +direct `, doctor)
			if c.fault {
				require.Regexp(t, `direct_commits \(warning\).*\n(.*`+c.why+`.*\n){2}  Remedy`, doctor)
			} else {
				require.NotContains(t, doctor, "direct_commits")
			}
		})
	}
}

// Only the sender's partition has records, so the committer finds nothing wrong with itself.
func TestDoctorBlamesTheCommittersCatalog(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for slow commits")
	}
	r := newRig(t)
	catalog, config := r.restCatalog()
	r.configureGroup("", "freshness: 1s", config)
	r.produce("orders", 0, 10)
	// East gets the role. Were west to start first, it would commit while it is alone.
	committer, sender := r.pair("east", "west")
	partition := sender.report().Partitions[0].Partition
	catalog.delay.Store(int64(1500 * time.Millisecond))
	var doctor string
	sender.await("the catalog to be blamed", func() bool {
		r.broker.Produce(&kgo.Record{Topic: "orders", Partition: partition, Value: []byte(`{"id":1}`)})
		if _, body := sender.get("/api/status"); strings.Contains(body, "slow_committer") {
			doctor = r.run(0, "doctor --url "+committer.address()+" --url "+sender.address()).stdout
		}
		return strings.Contains(doctor, "The committer, at http://"+committer.address()+", has slow_catalog.")
	})
	require.Contains(t, doctor, "Remedy: At the committer: Check the catalog's load")
	require.Zero(t, sender.report().Stages[4].Busy)
}

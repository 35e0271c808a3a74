//go:build interop

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// tenantLoad sends records for a routed and an unnested entry, and notes what each table must hold.
type tenantLoad struct {
	*rig
	random *rand.Rand
	sent   int
	ids    map[string][]int // by table; record id lands in partition id%2, at offset id/2
}

// send gives most records to the newest tenant, and a few to those before it.
func (l *tenantLoad) send(newest int) {
	var records []*kgo.Record
	for range 10 {
		id, items, tenant := l.sent, l.random.IntN(4), newest
		l.sent++
		if l.random.IntN(20) == 0 {
			tenant = l.random.IntN(newest + 1)
		}
		route, table, last := fmt.Sprintf(`"t%d"`, tenant), fmt.Sprint("shop.t", tenant), "7"
		switch l.random.IntN(40) {
		case 0:
			route, table = "null", "shop.ingest_routes_dlq"
		case 1:
			last = `"many"`
		}
		l.ids[table] = append(l.ids[table], id)
		if last == "7" {
			for range items + 1 {
				l.ids["lines.all"] = append(l.ids["lines.all"], id)
			}
		} else {
			l.ids["lines.all_dlq"] = append(l.ids["lines.all_dlq"], id)
		}
		value := fmt.Appendf(nil, `{"id":%d,"kind":%s,"items":[%s%s]}`, id, route, strings.Repeat("7,", items), last)
		records = append(records, &kgo.Record{Topic: "orders", Partition: int32(id % 2), Value: value})
	}
	l.broker.Produce(records...)
}

func (l *tenantLoad) check() {
	for table, want := range l.ids {
		var got []int
		for _, line := range l.scan(table) {
			row := parse[struct {
				Partition int `json:"_kafka_partition"`
				Offset    int `json:"_kafka_offset"`
			}](l.rig, line)
			got = append(got, 2*row.Offset+row.Partition)
		}
		require.ElementsMatch(l, want, got, table)
	}
}

// Each fault comes just as a new tenant appears, so that some meet a table that is listed but not created, or the reverse.
func TestRoutedAndUnnestedThroughKillsAndPauses(t *testing.T) {
	r := newRig(t)
	r.configureEntries(byKind+", drop: [items]", "name: lines.all, unnest: items, schema: {items: long}")
	load := &tenantLoad{rig: r, random: rand.New(rand.NewPCG(1, 2)), ids: map[string][]int{}}
	start := func(member int) *process {
		cmd := r.command("run")
		cmd.Env = append(cmd.Env, fmt.Sprint("MEMBER=", member))
		return r.spawn(cmd)
	}
	load.send(0)
	members := []*process{start(0), start(1)}
	cat := r.catalog()
	// progress sends records until a tenant's table has more than were sent before.
	progress := func(witness *process, tenant int) {
		table := fmt.Sprint("shop.t", tenant)
		before := len(load.ids[table])
		witness.await("commits to "+table, func() bool {
			load.send(tenant)
			return len(cat.Table(table).JSON()) > before
		})
	}
	for tenant := range 8 {
		victim, other := tenant%2, members[1-tenant%2]
		for range 1 + load.random.IntN(5) {
			load.send(tenant)
			members[victim].get("/readyz")
		}
		// No pause comes last: a member that is stopped as it wakes rightly fails, since what it had read is stale.
		if tenant%4 != 1 {
			members[victim].signal(os.Kill)
			require.NotContains(t, members[victim].exit(-1).stderr, "halted")
			members[victim] = start(victim)
		} else {
			members[victim].signal(syscall.SIGSTOP)
			other.await("the group to drop the sleeper", func() bool { load.send(tenant); return other.report().Group.Members == 1 })
			progress(other, tenant)
			members[victim].signal(syscall.SIGCONT)
		}
		progress(other, tenant)
	}
	for _, member := range members {
		member.address()
		require.NotContains(t, member.stop(0).stderr, "halted")
	}
	r.run(0, "run --until-caught-up")
	load.check()
	r.run(0, "verify --deep")
}

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

var verifyRecords = flag.Int("verify-records", 0, "measure `ingest verify` on so many records")

// TestVerifyCost gives the figures in docs/verify.md. It needs GNU time, since
// Linux starts a child's peak memory at that of its parent, which holds the broker.
func TestVerifyCost(t *testing.T) {
	if *verifyRecords == 0 {
		t.Skip("a measurement: give -verify-records")
	}
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	var records []*kgo.Record
	for n := range *verifyRecords {
		id := random.IntN(*verifyRecords)
		value := fmt.Appendf(nil, `{"id":%d,"placed_at":"%s","status":"paid","total":%d.5,"customer":{"id":%d,"country":"DE"},"items":[{"sku":"s%d","quantity":2}]}`,
			id, timeOf(n).Format("2006-01-02T15:04:05Z"), random.IntN(400), random.IntN(5000), random.IntN(100))
		if records = append(records, &kgo.Record{Topic: "orders", Partition: int32(id % 2), Value: value}); len(records) == 10_000 || n == *verifyRecords-1 {
			r.broker.Produce(records...)
			records = nil
		}
	}
	r.writeConfig(fmt.Sprintf(`{kafka: {brokers: %q}, http: {listen: 'off'}, memory: '${MEMORY:-512MiB}', tables: [
  {name: shop.append, topics: orders}, {name: shop.upsert, topics: orders, mode: upsert, key: [id]}]}`, r.broker.Addr))
	r.run(0, "run --until-caught-up")
	for _, memory := range []string{"512MiB", "128MiB"} {
		for _, args := range []string{"shop.append", "shop.append --deep", "shop.upsert --deep"} {
			cmd := exec.Command("time", append([]string{"-f", "%U %S %M", binary(), "verify", "--log-level", "error", "--table"}, strings.Fields(args)...)...)
			cmd.Env = append(cmd.Environ(), "MEMORY="+memory)
			out := r.spawn(cmd).exit(0)
			require.Contains(t, out.stdout, ": sound")
			var user, system, kib float64
			must(fmt.Sscan(out.stderr, &user, &system, &kib))
			t.Logf("%s, memory %s: %.2f CPU seconds, peak %.0f MiB", args, memory, user+system, kib/1024)
		}
	}
}

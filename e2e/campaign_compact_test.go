//go:build interop

package e2e

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// buckets gives each commit several files, and each compaction several rewrites.
const buckets = ", partition_by: [bucket(4, id)]"

func TestCompactBesideADaemon(t *testing.T) {
	for _, interval := range []string{"500ms", "100ms"} {
		t.Run(interval, func(t *testing.T) {
			r := newRig(t)
			r.configure(fmt.Sprintf("orders, checkpoint: {interval: %s}", interval) + buckets + onlyByHand)
			daemon, sent := r.start("run"), 0
			feedUntil := func(what string, done func() bool) {
				daemon.await(what, func() bool {
					r.produce("orders", sent, sent+20)
					sent += 20
					return done()
				})
			}
			for range 2 {
				seen := daemon.progress(0).Snapshots
				feedUntil("commits", func() bool { return daemon.progress(0).Snapshots >= seen+4 })
				p := r.start("compact --json")
				feedUntil("compact to finish", p.ended)
				require.NotEmpty(t, r.compacted(p.exit(0).stdout)[0].Rewrites)
			}
			daemon.awaitRows(0, sent)
			daemon.signal(syscall.SIGTERM)
			require.NotContains(t, daemon.exit(0).stderr, "reading again")
			r.holds("shop.orders", 0, sent)
		})
	}
}

func TestCompactKilled(t *testing.T) {
	r := newRig(t)
	r.configure("orders" + buckets + onlyByHand + ", retention: {snapshots: 1}")
	written := func() int {
		return len(must(filepath.Glob(filepath.Join(r.dir, "warehouse/*/orders/*/*")))) +
			len(must(filepath.Glob(filepath.Join(r.dir, "warehouse/*/orders/data/*/*"))))
	}
	// Each run dies after more files than the last, until one gets through.
	sent := 0
	for files, survived := 1, false; !survived; files += 1 + files/4 {
		if sent == 0 || len(r.compact("--full --dry-run").Rewrites) == 0 {
			r.land(sent, sent+80, 40)
			sent += 80
		}
		goal := written() + files
		p := r.start("compact --full")
		for written() < goal && !p.ended() {
		}
		_ = p.cmd.Process.Kill() // it may have ended
		<-p.exited
		if survived = p.cmd.ProcessState.Exited(); survived {
			p.exit(0)
		}
		r.holds("shop.orders", 0, sent)
	}
	require.Equal(t, 4, r.compact("--full").After.DataFiles)
	r.land(sent, sent+40, 40)
	r.holds("shop.orders", 0, sent+40)
}

func TestCompactTwiceAtOnce(t *testing.T) {
	r := newRig(t)
	r.configure("orders" + buckets + onlyByHand + ", retention: {snapshots: 1}")
	for sent := 0; sent < 240; sent += 80 {
		r.land(sent, sent+80, 40)
		first, second := r.start("compact --full"), r.start("compact --full")
		first.exit(0)
		second.exit(0)
		r.holds("shop.orders", 0, sent+80)
		require.Equal(t, 4, r.compact("--dry-run").Before.DataFiles)
	}
}

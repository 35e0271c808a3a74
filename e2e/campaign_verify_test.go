//go:build interop

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestVerifyBesideADaemon(t *testing.T) {
	for _, mode := range []string{"mode: append", "mode: upsert, key: [id]"} {
		t.Run(mode, func(t *testing.T) {
			r := newAudited(t, mode+", schema: {id: long}, retention: {snapshots: 2}"+often)
			r.produce("orders", 0, 50)
			daemon := r.start("run")
			daemon.awaitRows(0, 50)
			for round := range 3 {
				verify, compact := r.start("verify --deep"), r.start("compact --full")
				for !verify.ended() {
					r.produce("orders", 10*round, 10*round+30)
					r.send(`{"id":"bad"}`)
					select {
					case <-verify.exited:
					case <-time.After(20 * time.Millisecond): // paces the load
					}
				}
				require.Contains(t, verify.exit(0).stdout, "shop.orders: sound")
				compact.exit(0)
			}
			daemon.signal(syscall.SIGTERM)
			daemon.exit(0)
			r.verify("--deep", "sound")
		})
	}
}

func TestVerifyTellsAnotherEnginesEditsFromFaults(t *testing.T) {
	for _, mode := range []string{"append", "upsert, key: [id]", "dedup, key: [id]"} {
		t.Run(mode, func(t *testing.T) {
			r := newAudited(t, "compaction: {enabled: false}, schema: {id: long, n: long}, mode: "+mode)
			r.send(`{"id":0,"n":0}`, `{"id":1,"n":0}`, `{"id":2,"n":0}`, `{"id":3,"n":0}`, `{"id":4,"n":0}`, `{"id":5,"n":0}`)
			r.catchUp()
			r.editAsAnotherEngine("shop.orders", func(rows map[string]auditedRow) {
				delete(rows, "0:0")
				delete(rows, "0:1")
				rows["0:2"]["n"], rows["0:3"]["id"] = 7, 100
			})
			r.send(`{"id":1,"n":1}`)
			r.catchUp()
			edits := []string{"other_engine", "other_engine_deleted 0:0-1", "other_engine_updated 0:2-3 n"}
			if mode == "append" {
				edits[2] = "other_engine_updated 0:2-3 id n"
			}
			require.Zero(t, r.verify("--deep", "partial", edits...).Records["missing"])

			// Faults stay faults, in rows that the engine has copied before them or copies after them.
			r.tamper("shop.orders", func(rows map[string]auditedRow) {
				delete(rows, "0:4")
				rows["0:5"]["n"] = 8
			})
			r.editAsAnotherEngine("shop.orders", func(map[string]auditedRow) {})
			r.verify("--deep", "unsound", append(edits, "missing 0:4", "changed 0:5 n")...)
		})
	}
}

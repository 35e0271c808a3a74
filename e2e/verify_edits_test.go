package e2e

import (
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

// editAsAnotherEngine is a copy-on-write DELETE or UPDATE, which rewrites the rows that it leaves alone too.
func (r audited) editAsAnotherEngine(name string, edit func(rows map[string]auditedRow)) {
	r.tamper(name, edit)
	t, c := r.open(name)
	next := *c.Metadata().CurrentSnapshot() // it takes the place of tamper's
	next.SnapshotID, next.SequenceNumber = next.SnapshotID+1, next.SequenceNumber+1
	next.TimestampMs = max(time.Now().UnixMilli(), c.Metadata().LastUpdatedMillis())
	next.Summary = &table.Summary{Operation: table.OpOverwrite, Properties: iceberg.Properties{}}
	must(t.Commit(r.Context(), nil, []table.Update{
		table.NewAddSnapshotUpdate(&next), table.NewSetSnapshotRefUpdate(table.MainBranch, next.SnapshotID, table.BranchRef, 0, 0, 0),
	}))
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

func TestVerifyNamesLettersThatWereGivenUp(t *testing.T) {
	r := newAudited(t, "schema: {id: long}")
	r.send(`{"id":0}`, `{"id":"bad"}`, `{"id":"worse"}`, `{"id":"worst"}`)
	r.catchUp()
	r.editAsAnotherEngine("shop.orders_dlq", func(rows map[string]auditedRow) { delete(rows, "0:1") })
	r.verify("", "partial", "other_engine_deleted 0:1")
	r.tamper("shop.orders_dlq", func(rows map[string]auditedRow) { delete(rows, "0:2") })
	r.verify("", "unsound", "other_engine_deleted 0:1", "missing 0:2")
}

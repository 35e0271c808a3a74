package e2e

import (
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// editAsAnotherEngine is a copy-on-write DELETE or UPDATE, which rewrites the rows that it leaves alone too.
func (r audited) editAsAnotherEngine(name string, edit func(rows map[string]auditedRow)) {
	r.tamper(name, edit)
	t, c := r.open(name)
	next := *c.Metadata().CurrentSnapshot() // it takes the place of tamper's
	next.SnapshotID, next.SequenceNumber = next.SnapshotID+1, next.SequenceNumber+1
	next.TimestampMs = max(time.Now().UnixMilli(), c.Metadata().LastUpdatedMillis())
	next.Summary = &table.Summary{Operation: table.OpOverwrite, Properties: iceberg.Properties{}}
	addSnapshot(t, next)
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

package routes

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go/table"

	"ingest/committer"
	"ingest/internal/config"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// StartAnew lets a routed table that does not exist start with what Kafka has, as one that was dropped does. Such a table has no
// position of its own in which to accept a loss. StartAnew returns checkpoint.ErrStale if the router commits meanwhile.
func StartAnew(ctx context.Context, router sink.Table, routed config.Table, account *writer.Account) error {
	meta, err := router.Load(ctx)
	if err != nil {
		return err
	}
	c := committer.New(meta, committer.Config{Table: sink.Existing(router), Timeout: routed.Checkpoint.Timeout})
	schema, err := table.SchemaToArrowSchema(meta.CurrentSchema(), nil, true, false)
	if err != nil {
		return err
	}
	text, _ := json.Marshal([]Note{{Route: routed.RouteValue, Table: routed.Name, Created: true}}) // plain values always marshal
	row, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, bytes.NewReader(text))
	if err != nil {
		return err
	}
	defer row.Release()
	w, err := sink.NewWriter(router, meta, writer.Config{Schema: meta.CurrentSchema(), Memory: account, Workers: 1})
	if err != nil {
		return err
	}
	defer w.Abort()
	if err := w.Write(ctx, row); err != nil {
		return err
	}
	files, err := w.Close(ctx)
	if err != nil {
		return err
	}
	return c.AppendUnpositioned(ctx, files)
}

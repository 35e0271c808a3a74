package inspect

import (
	"context"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/committer"
	ice "ingest/internal/iceberg"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
)

// Letters is one table's dead letters that have not been replayed.
type Letters struct {
	Table  string            `json:"table"`
	Count  int64             `json:"dead_letters"`
	Causes deadletter.Causes `json:"causes"`
	Error  string            `json:"error,omitempty"`
}

// LettersOf groups a table's dead letters by cause. It needs no Kafka.
func LettersOf(ctx context.Context, cat *catalog.Catalog, name string) Letters {
	out := Letters{Table: name, Causes: deadletter.Causes{}}
	meta, err := load(ctx, cat, name)
	var letters *deadletter.Pending
	if err == nil {
		letters, err = pending(ctx, cat, name, meta)
	}
	if err == nil {
		err = letters.Each(ctx, func(l deadletter.Letter) error { out.Causes.Add(l); return nil })
	}
	out.Count, out.Error = out.Causes.Count(), errorText(err)
	return out
}

func pending(ctx context.Context, cat *catalog.Catalog, name string, meta table.Metadata) (*deadletter.Pending, error) {
	return deadletter.NewQueue(name, func(name string) sink.Table { return cat.Table(name) }).Pending(ctx, meta)
}

// countLetters counts the pending dead letters. Unless some have been replayed, the snapshot summary gives that
// without reading them.
func countLetters(ctx context.Context, cat *catalog.Catalog, name string, meta table.Metadata) (*int64, error) {
	if mark, _ := committer.Replayed(meta); mark == "" { // the error is a halt, which is reported separately
		letters, err := load(ctx, cat, deadletter.TableName(name))
		if err != nil {
			return nil, err
		}
		return ice.HeadOf(letters).Total(ice.Records), nil
	}
	letters, err := pending(ctx, cat, name, meta)
	if err != nil {
		return nil, err
	}
	n, err := letters.Count(ctx)
	if err != nil {
		return nil, err
	}
	return &n, nil
}

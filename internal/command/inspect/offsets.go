package inspect

import (
	"context"

	"ingest/checkpoint"
	"ingest/internal/daemon"
	"ingest/internal/table/routes"
)

// Offsets is where one table stands in each of its partitions.
type Offsets struct {
	Table      string      `json:"table"`
	Partitions []Partition `json:"partitions"`
	Problems
}

// Partition is a table's position beside the bounds of a partition's log.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Next is the first offset that the table lacks, or nil if it has no position.
	Next   *int64 `json:"next"`
	Start  int64  `json:"start"`
	Stable int64  `json:"stable"`
	End    int64  `json:"end"`
	Lag    int64  `json:"lag"`
}

// OffsetsOf reports one table's positions.
func OffsetsOf(ctx context.Context, s *daemon.Services, cfg routes.Table) Offsets {
	v, err := loadView(ctx, s, cfg)
	var next checkpoint.Offsets
	if err == nil {
		next, err = v.next(ctx, s)
	}
	out := Offsets{Table: cfg.Name, Partitions: []Partition{}, Problems: Problems{errorText(v.halt), errorText(err)}}
	for _, log := range v.logs {
		for i, b := range log.Partitions {
			p := int32(i)
			out.Partitions = append(out.Partitions, Partition{
				log.Topic, p, recorded(v.offsets[log.Topic], p), b.Start, b.Stable, b.End, log.Lag(next[log.Topic], p),
			})
		}
	}
	return out
}

func recorded(topic checkpoint.Topic, partition int32) *int64 {
	if p, ok := topic.Positions[partition]; ok {
		return &p.Next
	}
	return nil
}

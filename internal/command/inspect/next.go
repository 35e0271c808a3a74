package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"

	"ingest/internal/daemon"
	"ingest/internal/record"
	"ingest/internal/record/format"
	"ingest/internal/table/routes"
)

// NextRecords returns a sample of the records that a config entry would read next, and its table's metadata if there is
// any. It changes nothing.
func NextRecords(ctx context.Context, s *daemon.Services, cfg routes.Table) ([]*record.Record, table.Metadata, error) {
	v, err := loadView(ctx, s, cfg)
	if err = cmp.Or(err, v.halt); err != nil {
		return nil, nil, err
	}
	next, err := v.next(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	sample, err := s.Kafka.Sample(ctx, v.logs, next)
	return sample, v.meta, err
}

// Split is where a router would send a sample.
type Split struct {
	// Tables has all the router's tables by name, with those that the sample would make.
	Tables []routes.Table
	// Records has the indexes of the records, by route.
	Records map[string][]int
	// Rejects are the router's own, in the order of the records.
	Rejects  []record.Reject
	Filtered int
}

// SplitSample routes a sample as a daemon would, and changes nothing. If s is nil, no table exists.
func SplitSample(
	ctx context.Context, s *daemon.Services, router routes.Table, f *format.Format, sample []*record.Record, memo *record.Memo,
) (Split, error) {
	routing, err := f.Route(ctx, sample, memo)
	if err != nil {
		return Split{}, err
	}
	admitted := router.Routes.At(router.Routes.Offsets)
	rejects, taken := map[int]record.Reject{}, map[int]bool{}
	for _, reject := range routing.Rejects {
		rejects[reject.Index] = reject
	}
	for _, value := range routing.Values {
		routed, reason, refused := admitted.Admit(router.Table, value)
		if refused == nil && admitted.Notes(value) == nil && s != nil {
			if meta, err := load(ctx, s.Catalog, routed.Name); err != nil {
				return Split{}, err
			} else if meta != nil {
				reason, refused = routes.BadRoute, routes.CheckOwner(routed, meta)
			}
		}
		if refused == nil {
			admitted.Add(routes.Note{Route: value, Table: routed.Name})
		}
		for _, i := range routing.Records[value] {
			if taken[i] = true; refused == nil {
				continue
			}
			reject, err := f.Reject(ctx, sample[i], reason, refused.Error())
			if err != nil {
				return Split{}, err
			}
			reject.Index = i
			rejects[i] = reject
		}
	}
	return Split{
		Tables: admitted.Tables(router.Table), Records: routing.Records,
		Rejects:  slices.SortedFunc(maps.Values(rejects), func(a, b record.Reject) int { return cmp.Compare(a.Index, b.Index) }),
		Filtered: len(sample) - len(routing.Rejects) - len(taken) - len(routing.Everywhere),
	}, nil
}

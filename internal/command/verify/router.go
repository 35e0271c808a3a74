package verify

import (
	"context"

	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/record"
	"ingest/internal/table/routes"
)

// A router's audit accounts for every record: it has a dead letter there, is left out, or has a route that the router lists. The
// audit of a routed table accounts for the records with its route, and looks to the router's facts for those without a row.

func (a *audit) target() routes.Table { return routes.Table{Table: a.Table, Routes: a.routes} }

// readRoutes is readRows for a router.
func (a *audit) readRoutes(ctx context.Context, files snapshotFiles) (err error) {
	if a.routes, err = routes.Read(ctx, a.table, a.meta); err != nil {
		return err
	}
	a.unowned = map[string]bool{}
	for _, value := range a.routes.Values() {
		if _, err := a.ForRoute(value); err != nil {
			a.unowned[value] = true
		}
		for _, l := range a.logs {
			if first, ok := a.routes.Start(value, l.topic, l.topicID, l.partition); ok {
				l.firstRow = min(l.firstRow, first)
			}
		}
		a.report.Rows += int64(len(a.routes.Notes(value)))
	}
	a.expectOffsets()
	if err := a.readLetters(ctx, files); err != nil {
		return err
	}
	a.inferStarts(0, false)
	a.records, a.ready = &recordReader{audit: a}, true
	return nil
}

// reportEmpty reports on a routed table without a snapshot. It has yet to read its records, or was dropped with them.
func (a *audit) reportEmpty(ctx context.Context) error {
	if !a.IsRouted() {
		return nil
	} else if a.target().Dropped(a.meta) {
		a.report.add(droppedTable, Finding{})
	}
	next, err := a.target().Effective(ctx, a.Kafka, nil)
	if err != nil {
		return err
	}
	logs, err := a.Kafka.Logs(ctx, a.Topics)
	a.report.Lag = source.Lag(logs, next)
	return err
}

// followRouter makes a routed table's log cover what its router's does. A replay can add rows from before the table began.
func (a *audit) followRouter(l *log) {
	l.start = l.next
	if first, ok := a.routes.Start(a.RouteValue, l.topic, l.topicID, l.partition); ok {
		l.start = min(first, l.next)
	}
	if l.router = a.router.logOf(l.topic, int64(l.partition)); l.router != nil {
		l.begin(min(l.router.from, l.start))
	}
}

// routeFacts sets the facts of a chunk's records as their router sees them.
func (r *logReader) routeFacts(ctx context.Context, chunk []*record.Record, memo *record.Memo) error {
	routing, err := r.format.Route(ctx, chunk, memo)
	if err != nil {
		return err
	}
	for _, record := range chunk {
		r.facts = append(r.facts, r.factOf(record))
	}
	for _, i := range routing.Everywhere {
		r.facts[i].what = isRouted
	}
	for value, indexes := range routing.Records {
		first, noted := r.routes.Start(value, r.log.topic, r.log.topicID, r.log.partition)
		for _, i := range indexes {
			switch f := &r.facts[i]; {
			case r.routes.Notes(value) == nil:
				if f.what = isRejected; r.OnError == config.Halt || r.HaltOnStaleRow {
					f.flags |= halts
				}
			case f.what != isRejected:
				if f.what = isRouted; !noted || f.offset < first {
					f.flags |= unnoted
				}
				if r.unowned[value] {
					f.flags |= unowned
				}
			}
		}
	}
	for _, reject := range routing.Rejects {
		r.reject(&r.facts[reject.Index], reject)
	}
	return nil
}

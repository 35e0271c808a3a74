package e2e

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/command/inspect"
	"ingest/internal/command/replay"
	"ingest/internal/command/verify"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/table/routes"
	"ingest/internal/table/sink"
	"ingest/internal/table/tablewriter"
	"ingest/internal/testkit"
	"ingest/internal/testkit/tabletest"
	"ingest/writer"
)

// shaped is one entry on the topic orders. Its commands run in this process, as starting the binary costs more than they do.
type shaped struct {
	*rig
	name     string
	cfg      *config.Config
	services *daemon.Services
	store    *tabletest.Catalog
}

func newShaped(t *testing.T, name, settings string) *shaped {
	r := &shaped{rig: newRig(t), name: name}
	r.store = r.catalog()
	r.with(settings)
	r.services = must(daemon.Connect(t.Context(), r.cfg, false))
	t.Cleanup(r.services.Close)
	return r
}

func newRouted(t *testing.T, settings string) *shaped { return newShaped(t, "ev.{route}", settings) }

func (r *shaped) with(settings string) {
	r.writeConfig(fmt.Sprintf("kafka: {brokers: %q, control_topic: off}\ncatalog: {warehouse: %q}\nstate_dir: %q\nhttp: {listen: off}\n"+
		"tables: [{name: %q, topics: orders, %s}]", r.broker.Addr, r.store.Dir, filepath.Join(r.dir, "state"), r.name, settings))
	r.cfg = must(config.Load(filepath.Join(r.dir, "ingest.yaml")))
}

// events sends partition 0 a record for each word, such as a1: the type a with the id 1. The type - stands for none.
func (r *shaped) events(words string) {
	for _, word := range strings.Fields(words) {
		r.broker.Send("orders", strings.Replace(fmt.Sprintf(`{"type":%q,"id":%s}`, word[:1], word[1:]), `"-"`, "null", 1))
	}
}

func (r *shaped) ingest() {
	r.Helper()
	require.NoError(r, daemon.New(r.cfg, r.services, true, testkit.Logger(r)).Run(r.Context(), r.Context()))
}

func (r *shaped) open(name string) sink.Table { return r.store.Table(name) }

func (r *shaped) all() []routes.Table { return routes.Expand(r.Context(), r.open, r.cfg.Tables[0]) }

// holds demands the ids of each table, as in "ev.a [1 2]".
func (r *shaped) holds(want ...string) {
	r.Helper()
	var got []string
	for _, t := range r.all() {
		if !t.IsRouter() {
			got = append(got, fmt.Sprint(t.Name, " ", r.store.Table(t.Name).IDs()))
		}
	}
	require.Equal(r, want, got)
}

// audit demands exactly these findings, each as "TABLE KIND OFFSETS", and returns each table's counts.
func (r *shaped) audit(findings ...string) (counts []verify.Records) {
	r.Helper()
	var got []string
	for _, report := range verify.Run(r.Context(), verify.Config{
		Table: r.cfg.Tables[0], Kafka: r.services.Kafka, Open: r.open, Selects: r.cfg.SelectsRouted,
		Memory: writer.NewBudget(1 << 20).Account(), SpillDir: r.dir, Deep: true, Progress: func(int64, int64) {},
	}) {
		require.Empty(r, report.Error)
		for _, f := range slices.Concat(report.Faults, report.Unaudited) {
			got = append(got, fmt.Sprint(report.Table, " ", f.Kind, " ", f.Ranges))
		}
		counts = append(counts, report.Records)
	}
	require.ElementsMatch(r, findings, got)
	return counts
}

// tryReplay returns the reasons of the letters that stay.
func (r *shaped) tryReplay() (failing []string, _ error) {
	for i := 0; i < len(r.all()); i++ {
		t, budget := r.all()[i], writer.NewBudget(64<<20)
		out, err := replay.Run(r.Context(), r.services.Kafka, tablewriter.Config{
			Table: t.Table, Open: r.open, Memory: budget.Account(), IndexMemory: budget.Account(), Log: testkit.Logger(r),
			StateDir: filepath.Join(r.dir, "state"),
		}, t.Routes)
		if err != nil {
			return nil, err
		}
		for _, cause := range out.Failing {
			failing = append(failing, fmt.Sprint(t.Name, " ", cause.Count, " ", cause.Reason))
		}
	}
	return failing, nil
}

func (r *shaped) replay(failing ...string) {
	r.Helper()
	require.Equal(r, failing, must(r.tryReplay()))
}

// statuses returns "TABLE LAG" for each table, with any halt.
func (r *shaped) statuses() (lines []string) {
	for _, s := range inspect.Each(r.Context(), r.services, r.all(), inspect.StatusOf) {
		require.Empty(r, s.Error)
		_, remedy, _ := strings.Cut(s.Halt, "`ingest offsets set ")
		remedy, _, _ = strings.Cut(remedy, "`")
		lines = append(lines, strings.TrimSpace(fmt.Sprint(s.Table, " ", *s.Lag, " ", remedy)))
	}
	return lines
}

// move returns the names of the routed tables that moved with the nth table.
func (r *shaped) move(n int, target inspect.Target) (moved []string) {
	for _, m := range must(inspect.MoveTable(r.Context(), r.services, r.all()[n], target, true, testkit.Logger(r))).Tables {
		moved = append(moved, m.Table)
	}
	return moved
}

type onLine func()

func (do onLine) Write(line []byte) (int, error) { do(); return len(line), nil }

// wait makes one attempt.
func (r *shaped) wait(name string) (inspect.Complete, error) {
	cfg := *r.cfg
	require.NoError(r, cfg.Select(name))
	ctx, giveUp := context.WithCancel(r.Context())
	defer giveUp()
	return inspect.Wait(ctx, r.services, &cfg, time.Now(), slog.New(slog.NewTextHandler(onLine(giveUp), nil)))
}

// rewrite is a faulty compaction, which leaves the table with what edit makes of its rows. They are in Kafka's order.
func (r *shaped) rewrite(name string, edit func(rows []auditedRow) []auditedRow) {
	t := r.store.Table(name)
	rows := tabletest.Rows[auditedRow](t)
	place := func(row auditedRow) string { return fmt.Sprint(row["_kafka_offset"], row["_kafka_index"]) }
	slices.SortFunc(rows, func(a, b auditedRow) int { return strings.Compare(place(a), place(b)) })
	var lines []string
	for _, row := range edit(rows) {
		lines = append(lines, string(must(json.Marshal(row))))
	}
	files := t.WriteFiles(lines...)
	must(committer.New(t.Meta(), committer.Config{Table: t}).Replace(r.Context(),
		func(_ context.Context, meta table.Metadata, entries []iceberg.ManifestEntry) (committer.Replacement, error) {
			replacement := committer.Replacement{Add: files, Sequence: meta.LastSequenceNumber()}
			for _, entry := range entries {
				replacement.Remove = append(replacement.Remove, entry.DataFile())
			}
			return replacement, nil
		}))
}

func TestEveryCommandTakesARoutedEntry(t *testing.T) {
	r := newRouted(t, "route: type, max_tables: 2, schema: {id: long}, columns: {email: sha256(email)}")
	r.events("a1 b2 a3 c4")
	r.send(`{"id":5,"email":"ann@example.com"}`, `{"type":"a","id":{"email":1},"email":"ann@example.com"}`)
	checked := r.run(0, "check").stdout
	require.Regexp(t, `(?s)too_many_tables.*no_route.*they go to 2 tables.*ev.a would be created.*type_mismatch.*ev.b would be created`, checked)
	r.ingest()
	require.Regexp(t, `ev.ingest_routes \(2 routes\) 0 .*\nev.a 0 .*\nev.b 0 `, squeeze(r.run(0, "status").stdout))
	listed := r.run(0, "dlq list").stdout
	require.Regexp(t, `(?s)^ev.ingest_routes: 2 dead letters.*ev.a: 1 dead letters`, listed)
	require.NotRegexp(t, `ann@|ev\.b`, listed)
	require.NotContains(t, checked, "ann@")
	require.Contains(t, r.run(2, "offsets show --table ev.c").stderr, `no record has been routed to table "ev.c"`)

	r.with("route: type, max_tables: 3, schema: {id: long}, columns: {email: sha256(email)}")
	require.Regexp(t, `(?s)^ev.ingest_routes: 1 handed to their tables, 1 still bad.*ev.c: 1 replayed`, r.run(0, "dlq replay").stdout)
	require.Regexp(t, `(?s)^ev.ingest_routes: sound.*6 records: 5 routed to its tables, 1 dead-lettered.*ev.c: sound`, r.run(0, "verify").stdout)
	var compacted []string
	for _, table := range r.tables(r.run(0, "compact --json --table ev.{route}").stdout) {
		compacted = append(compacted, table.Table)
	}
	require.Subset(t, compacted, []string{"ev.ingest_routes", "ev.ingest_routes_dlq", "ev.a", "ev.b", "ev.c", "ev.c_dlq_receipts"})
	require.Regexp(t, `(?s)READ TWICE.*\nev.b:\n`, r.run(2, "offsets set --to earliest").stdout)
}

func TestAnIdleRoutedTableStandsWithItsRouter(t *testing.T) {
	r := newRouted(t, "route: type")
	r.events("a1 b2")
	r.ingest()
	r.events("b3 b4 b5")
	require.Equal(t, []string{"ev.ingest_routes 3", "ev.a 3", "ev.b 3"}, r.statuses())
	_, err := r.wait("ev.a")
	require.ErrorContains(t, err, "up to offset 2 of 5")

	r.ingest()
	r.forget(0, 4)
	require.Equal(t, []string{"ev.ingest_routes 0", "ev.a 0", "ev.b 0"}, r.statuses())
	a, b := r.store.Table("ev.a"), r.store.Table("ev.b")
	require.Equal(t, a.SnapshotID(), must(r.wait("ev.a")).SnapshotID)
	require.Equal(t, map[string]int64{"ev.a": a.SnapshotID(), "ev.b": b.SnapshotID()}, must(r.wait("ev.{route}")).Tables)
	r.audit("ev.ingest_routes gone [{0 3}]", "ev.a gone [{0 3}]", "ev.b gone [{1 3}]")

	// The rollback stands for a table that has yet to commit its first record after a long time.
	idle := a.SnapshotID()
	r.events("a6")
	r.ingest()
	a.RollBack(idle)
	require.Equal(t, []string{"ev.ingest_routes 0", "ev.a 1", "ev.b 0"}, r.statuses())
	_, err = r.wait("ev.{route}")
	require.ErrorContains(t, err, "ev.a lacks records")
	must(r.wait("ev.b"))
	r.ingest()
	r.holds("ev.a [1 6]", "ev.b [2 3 4 5]")
}

func TestMovingARouter(t *testing.T) {
	r := newRouted(t, "route: type, max_tables: 2")
	r.events("a1 b2 c3")
	r.ingest()
	r.events("a4 b5 a6")
	r.forget(0, 4)
	const remedy = " 2 --table ev.ingest_routes --accept-loss --yes"
	require.Equal(t, []string{"ev.ingest_routes" + remedy, "ev.a" + remedy, "ev.b" + remedy}, r.statuses())
	require.Empty(t, r.move(0, inspect.Target{AcceptLoss: true}))
	r.ingest()
	r.holds("ev.a [1 6]", "ev.b [2 5]")

	r.events("a7 b8")
	require.Empty(t, r.move(0, inspect.Target{Offset: new(int64(7)), Partition: new(int32(0))}))
	r.ingest()
	r.holds("ev.a [1 6]", "ev.b [2 5 8]")
	r.audit("ev.ingest_routes gone [{0 3}]", "ev.a gone [{0 3}]", "ev.b gone [{1 3}]",
		"ev.ingest_routes skipped [{3 3}]", "ev.ingest_routes skipped [{6 6}]", "ev.a skipped [{6 6}]")

	require.Equal(t, []string{"ev.a", "ev.b"}, r.move(0, inspect.Target{Rebuild: true}))
	r.ingest()
	r.holds("ev.a [6 7]", "ev.b [5 8]")

	r.move(2, inspect.Target{Offset: new(int64(6)), Partition: new(int32(0))})
	r.ingest()
	r.holds("ev.a [6 7]", "ev.b [5 8 8]")
}

func TestTheRemediesOfARoutedEntrysHaltsWork(t *testing.T) {
	r := newRouted(t, "route: type, on_error: halt, schema: {id: long}")
	r.events(`a1 -2 b3 a"x" b5 a6`)
	for _, halted := range []string{"ev.ingest_routes", "ev.a"} {
		require.Error(t, daemon.New(r.cfg, r.services, true, testkit.Logger(t)).Run(t.Context(), t.Context()))
		lines := r.statuses()
		i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "--table") })
		require.Regexp(t, "^"+halted+" .* --table "+halted, lines[max(i, 0)])
		r.run(0, "offsets set "+lines[i][strings.Index(lines[i], "--table"):])
	}
	r.ingest()
	r.holds("ev.a [1 6]", "ev.b [3 5]")
	r.audit("ev.ingest_routes skipped [{1 1}]", "ev.a skipped [{3 3}]")
}

func TestARoutedTableThatWasDropped(t *testing.T) {
	r := newRouted(t, "route: type")
	r.events("a1 b2 a3")
	r.ingest()
	r.forget(0, 2)
	db := must(sql.Open("sqlite", filepath.Join(r.store.Dir, "catalog.db")))
	must(db.Exec("DELETE FROM iceberg_tables WHERE table_name IN ('a', 'b')"))
	require.NoError(t, db.Close())
	// The router may not have seen them exist, and then their records count as lost.
	r.move(0, inspect.Target{AcceptLoss: true})
	statuses := inspect.Each(t.Context(), r.services, r.all(), inspect.StatusOf)
	require.Contains(t, statuses[1].Halt, "dropped")
	require.Empty(t, statuses[2].Problems, "Kafka has no record to make it from")
	r.audit("ev.ingest_routes gone [{0 1}]", "ev.a dropped_table []", "ev.b dropped_table []")
	r.ingest()
	require.Equal(t, []int64{3}, r.store.Table("ev.a").IDs())
	must(r.wait("ev.{route}"))
	r.events("b4")
	r.ingest()
	r.holds("ev.a [3]", "ev.b [4]")
}

func TestReplayIntoRoutedTablesWithKeys(t *testing.T) {
	const settings = "mode: upsert, key: k, on_error: dead_letter, "
	r := newRouted(t, settings+"route: type, max_tables: 1")
	r.send(`{"type":"a","k":1,"id":1}`, `{"k":1,"id":2}`, `{"k":2,"id":3}`, `{"type":"b","k":1,"id":4}`, `{"type":"b","k":1,"id":5}`,
		`{"type":"a","k":2,"id":6}`)
	r.ingest()
	r.with(settings + `route: "coalesce(type, 'a')"`)
	r.replay()
	r.holds("ev.a [2 6]", "ev.b [5]")
	require.Equal(t, []verify.Records{{Total: 6, Routed: 6}, {Total: 4, InTable: 2, Superseded: 2}, {Total: 2, InTable: 1, Superseded: 1}}, r.audit())
}

func TestReplayBesideARouterThatRuns(t *testing.T) {
	r := newRouted(t, "route: type, max_tables: 1")
	r.events("a1 b2 -3 c4")
	r.ingest()
	r.with(`route: "coalesce(type, 'a')"` + often)
	stop, stopDaemon := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- daemon.New(r.cfg, r.services, false, testkit.Logger(t)).Run(t.Context(), stop) }()
	await := func() {
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		must(inspect.Wait(ctx, r.services, r.cfg, time.Now(), testkit.Logger(t)))
	}
	r.events("a5")
	await()
	r.events("b6 a7")
	r.replay()
	r.events("c8 -9 b10")
	await()
	r.holds("ev.a [1 3 5 7 9]", "ev.b [2 6 10]", "ev.c [4 8]")
	stopDaemon()
	require.NoError(t, <-ended)
	r.replay()
	r.audit()
}

func TestVerifyNamesWrongRowsOfRoutedTables(t *testing.T) {
	r := newRouted(t, "route: type, max_tables: 2, where: id > 0")
	r.events("a1 b2 a3 c4 -5 b6 a0")
	r.ingest()
	require.Equal(t, []verify.Records{{Total: 7, Routed: 4, DeadLettered: 2, Filtered: 1}, {Total: 2, InTable: 2}, {Total: 2, InTable: 2}}, r.audit())

	var stray auditedRow
	r.rewrite("ev.a", func(rows []auditedRow) []auditedRow { stray = rows[0]; return rows[:1] })
	r.rewrite("ev.b", func(rows []auditedRow) []auditedRow { return append(rows, rows[1], stray) })
	r.rewrite("ev.ingest_routes_dlq", func(rows []auditedRow) []auditedRow { return rows[1:] })
	r.audit("ev.a missing [{2 2}]", "ev.b doubled [{5 5}]", "ev.b unexpected [{0 0}]", "ev.ingest_routes missing [{3 3}]")
}

func TestVerifyNamesWrongRowsOfUnnestedRecords(t *testing.T) {
	for settings, want := range map[string]verify.Records{
		"mode: append":                {Total: 4, InTable: 4},
		"mode: upsert, key: id":       {Total: 4, InTable: 3, Superseded: 1},
		"mode: upsert, key: items.n":  {Total: 4, InTable: 3, Superseded: 1},
		"mode: append, where: id < 9": {Total: 4, InTable: 4},
	} {
		t.Run(settings, func(t *testing.T) {
			r := newShaped(t, "ev.lines", "unnest: items, "+settings)
			r.send(`{"id":1,"items":[{"n":1},{"n":2},{"n":3}]}`, `{"id":2,"items":[{"n":4},{"n":5}]}`,
				`{"id":3,"items":[{"n":6}]}`, `{"id":3,"items":[{"n":6},{"n":7}]}`)
			r.ingest()
			require.Equal(t, []verify.Records{want}, r.audit())
			r.rewrite("ev.lines", func(rows []auditedRow) []auditedRow {
				rows[1], rows[len(rows)-1]["_kafka_index"] = rows[4], 2
				return rows
			})
			findings := []string{"ev.lines missing [{0 0} {3 3}]", "ev.lines doubled [{1 1}]", "ev.lines unexpected [{3 3}]"}
			if strings.Contains(settings, "where") {
				findings[2] = "ev.lines earlier_config [{3 3}]"
			} else if strings.Contains(settings, "items.n") {
				findings[0] = "ev.lines missing [{0 0}]" // the other key has its row, if at the wrong index
			}
			r.audit(findings...)
		})
	}
}

func TestReplayOfARoutersLettersSurvivesAKillAtEachCommit(t *testing.T) {
	r := newRouted(t, "route: type, max_tables: 1")
	r.events("a1 b2 -3 a4 b5 -6")
	r.ingest()
	r.events("b7")
	r.ingest()
	r.replay("ev.ingest_routes 3 too_many_tables", "ev.ingest_routes 2 no_route")

	r.with(`route: "coalesce(type, 'a')"`)
	killed := errors.Join(errors.New("killed"), &checkpoint.Halt{})
	for _, at := range []string{"ev.b", "ev.b_dlq", "ev.a_dlq", "ev.ingest_routes", "ev.a", "ev.b_dlq_receipts"} {
		revive := r.store.Faults.Always(at+" commit", testkit.Fail(killed))
		_, _ = r.tryReplay()
		revive()
	}
	r.replay()
	r.replay()
	r.events("b8 -9")
	r.ingest()
	r.holds("ev.a [1 3 4 6 9]", "ev.b [2 5 7 8]")
	require.Equal(t, verify.Records{Total: 9, Routed: 9}, r.audit()[0])
}

func TestReplayAddsOnlyTheElementsThatHadNoTable(t *testing.T) {
	for columns, failing := range map[string][]string{"partition, offset, timestamp, topic": nil, "": {"ev.a 1 may_be_in_table"}} {
		t.Run(columns, func(t *testing.T) {
			settings := "unnest: items, route: items.type, columns: {id: items.n}, kafka_columns: [" + columns + "], max_tables: "
			r := newRouted(t, settings+"1")
			r.send(`{"items":[{"type":"a","n":1}]}`, `{"items":[{"type":"a","n":2},{"type":"b","n":3},{"type":"b","n":4}]}`)
			r.ingest()
			r.with(settings + "2")
			r.replay(failing...)
			r.holds("ev.a [1 2]", "ev.b [3 4]")
			if failing == nil {
				r.audit()
			}
		})
	}
}

func TestReplayComputesNothingFromARedactedLetter(t *testing.T) {
	const columns = `columns: {email: upper(email), id: "id::bigint + length(header('h')) + length(secret)"}, drop: [secret]`
	r := newShaped(t, "ev.people", columns)
	send := func(id string) {
		value := fmt.Appendf(nil, `{"id":%q,"email":"ann","secret":"xx"}`, id)
		r.broker.Produce(&kgo.Record{Topic: "orders", Value: value, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("yyy")}}})
	}
	for _, id := range []string{"10", "#20", "#30"} {
		send(id)
	}
	r.ingest()
	r.forget(0, 2)
	r.with(strings.Replace(columns, "id::", "replace(id, '#', '')::", 1))
	r.replay("ev.people 1 not_in_kafka")
	r.holds("ev.people [15 35]")
	for _, row := range tabletest.Rows[struct{ Email string }](r.store.Table("ev.people")) {
		require.Equal(t, "ANN", row.Email)
	}
}

func TestReplayOfUnnestedRecordsKeepsLaterRows(t *testing.T) {
	for key, want := range map[string]string{"items.k": "[2 3 4]", "order": "[3 4]"} {
		t.Run(key, func(t *testing.T) {
			settings := "unnest: items, mode: upsert, on_error: dead_letter, key: " + key
			r := newShaped(t, "ev.lines", settings+`, columns: {id: "items.n::bigint"}`)
			r.send(`{"order":1,"items":[{"k":1,"n":"#1"},{"k":2,"n":"2"}]}`, `{"order":1,"items":[{"k":1,"n":"3"},{"k":3,"n":"4"}]}`)
			r.ingest()
			r.with(settings + `, columns: {id: "replace(items.n, '#', '')::bigint"}`)
			r.replay()
			r.holds("ev.lines " + want)
			r.audit()
		})
	}
}

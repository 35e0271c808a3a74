package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/committer"
	"ingest/internal/command/verify"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/table/sink"
	"ingest/internal/testkit/tabletest"
	"ingest/writer"
)

// audited is a rig whose table is shop.orders.
type audited struct{ *rig }

func newAudited(t *testing.T, settings string) audited {
	r := audited{newRig(t)}
	r.configure("orders, " + settings)
	return r
}

type auditFinding struct {
	Kind, Detail   string
	Partition      *int
	Count          int
	Ranges         []struct{ First, Last int }
	Columns, Files []string
}

type auditReport struct {
	Verdict, Error    string
	Lag               int
	Records           map[string]int
	Faults, Unaudited []auditFinding
	Moves             []struct{ Reason string }
}

// verify demands a verdict, its exit status, and exactly these findings, each as "KIND [PARTITION:RANGES] [COLUMNS]".
func (r audited) verify(flags, verdict string, findings ...string) auditReport {
	r.Helper()
	status := map[string]int{"sound": 0, "partial": 0, "inconclusive": 1, "unsound": 1}[verdict]
	report := parse[struct{ Tables []auditReport }](r.rig, r.run(status, "verify --json "+flags).stdout).Tables[0]
	var got []string
	for _, f := range slices.Concat(report.Faults, report.Unaudited) {
		text := f.Kind
		for i, span := range f.Ranges {
			if i == 0 {
				text += fmt.Sprintf(" %d:", *f.Partition)
			} else {
				text += ","
			}
			if text += strconv.Itoa(span.First); span.Last > span.First {
				text += fmt.Sprint("-", span.Last)
			}
		}
		got = append(got, strings.Join(append([]string{text}, f.Columns...), " "))
	}
	require.ElementsMatch(r, findings, got, "%+v", report)
	require.Equal(r, verdict, report.Verdict, report.Error)
	sum := 0
	for _, n := range report.Records {
		sum += n
	}
	require.Equal(r, 2*report.Records["total"], sum)
	maps.DeleteFunc(report.Records, func(name string, n int) bool { return n == 0 || name == "total" })
	return report
}

func (r audited) catchUp() { r.Helper(); r.run(0, "run --until-caught-up") }

// change sends partition 0 a record with the key id, or a tombstone.
func (r audited) change(id int, value string) {
	record := &kgo.Record{Topic: "orders", Key: fmt.Appendf(nil, `{"id":%d}`, id)}
	if value != "" {
		record.Value = []byte(value)
	}
	r.broker.Produce(record)
}

func (r audited) open(name string) (*tabletest.Table, *committer.Committer) {
	t := r.catalog().Table(name)
	return t, committer.New(t.Meta(), committer.Config{Table: t})
}

type auditedRow = map[string]any

// rows returns a table's rows by "PARTITION:OFFSET".
func (r audited) rows(name string) map[string]auditedRow {
	rows := map[string]auditedRow{}
	for _, line := range r.scan(name) {
		row := parse[auditedRow](r.rig, line)
		rows[fmt.Sprint(row["_kafka_partition"], ":", row["_kafka_offset"])] = row
	}
	return rows
}

// tamper is a faulty compaction, which leaves the table with what edit makes of its rows.
func (r audited) tamper(name string, edit func(rows map[string]auditedRow)) {
	rows := r.rows(name)
	edit(rows)
	t, c := r.open(name)
	var lines []string
	for _, row := range rows {
		lines = append(lines, string(must(json.Marshal(row))))
	}
	files := t.WriteFiles(lines...)
	must(c.Replace(r.Context(), func(_ context.Context, meta table.Metadata, entries []iceberg.ManifestEntry) (committer.Replacement, error) {
		replacement := committer.Replacement{Add: files, Sequence: meta.LastSequenceNumber()}
		for _, entry := range entries {
			replacement.Remove = append(replacement.Remove, entry.DataFile())
		}
		return replacement, nil
	}))
}

func withValue(row auditedRow, column string, value any) auditedRow {
	row = maps.Clone(row)
	row[column] = value
	return row
}

// forge adds a snapshot with the current one's files and an edited summary.
func (r audited) forge(edit func(summary iceberg.Properties)) {
	t, c := r.open("shop.orders")
	next := *c.Metadata().CurrentSnapshot()
	next.ParentSnapshotID, next.SnapshotID, next.SequenceNumber = new(next.SnapshotID), next.SnapshotID+1, next.SequenceNumber+1
	next.TimestampMs = max(time.Now().UnixMilli(), c.Metadata().LastUpdatedMillis())
	next.Summary = &table.Summary{Operation: table.OpAppend, Properties: maps.Clone(next.Summary.Properties)}
	delete(next.Summary.Properties, "added-records")
	edit(next.Summary.Properties)
	addSnapshot(t, next)
}

// addSnapshot commits a snapshot as the current one.
func addSnapshot(t *tabletest.Table, s table.Snapshot) {
	t.Update(table.NewAddSnapshotUpdate(&s), table.NewSetSnapshotRefUpdate(table.MainBranch, s.SnapshotID, table.BranchRef, 0, 0, 0))
}

func editOffsets(from, to string) func(iceberg.Properties) {
	return func(s iceberg.Properties) { s["ingest.offsets"] = strings.Replace(s["ingest.offsets"], from, to, 1) }
}

// inProcess audits with so little memory that all sorts spill, after adjust has set any hooks.
func (r audited) inProcess(adjust func(*verify.Config)) verify.Report {
	cfg := must(config.Load(filepath.Join(r.dir, "ingest.yaml")))
	cfg.Catalog = config.Catalog{Warehouse: filepath.Join(r.dir, "warehouse")}
	services := must(daemon.Connect(r.Context(), cfg, true))
	defer services.Close()
	options := verify.Config{
		Table: cfg.Tables[0], Kafka: services.Kafka, Open: func(name string) sink.Table { return services.Catalog.Table(name) },
		Memory: writer.NewBudget(64 << 10).Account(), SpillDir: r.TempDir(), Deep: true, Progress: func(int64, int64) {},
	}
	adjust(&options)
	return verify.Run(r.Context(), options)[0]
}

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/catalog"
	"ingest/committer"
	"ingest/internal/command/verify"
	"ingest/internal/config"
	"ingest/internal/daemon"
	"ingest/internal/table/sink"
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
	require.NoError(r, r.client.ProduceSync(r.Context(), record).FirstErr())
}

func (r audited) forget(partition int32, before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset("orders", partition, before, -1)
	must(r.admin().DeleteRecords(r.Context(), offsets))
}

func (r audited) open(name string) (*catalog.Table, *committer.Committer) {
	cat := must(catalog.Open(r.Context(), catalog.Config{Warehouse: filepath.Join(r.dir, "warehouse")}))
	r.Cleanup(func() { _ = cat.Close() })
	t := cat.Table(name)
	return t, committer.New(must(t.Load(r.Context())), committer.Config{Table: t, Log: slog.New(slog.DiscardHandler)})
}

type auditedRow = map[string]any

// rows returns a table's rows by "PARTITION:OFFSET".
func (r audited) rows(name string) map[string]auditedRow {
	rows := map[string]auditedRow{}
	for line := range strings.Lines(r.run(0, "scan --json --table "+name).stdout) {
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
	schema := c.Metadata().CurrentSchema()
	text := must(json.Marshal(slices.AppendSeq([]auditedRow{}, maps.Values(rows))))
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(table.SchemaToArrowSchema(schema, nil, true, false)), bytes.NewReader(text))
	require.NoError(r, err)
	w := must(sink.NewWriter(t, c.Metadata(), writer.Config{Schema: schema, Memory: writer.NewBudget(64 << 20).Account(), Workers: 1}))
	require.NoError(r, w.Write(r.Context(), batch))
	files := must(w.Close(r.Context()))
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
	must(t.Commit(r.Context(), nil, []table.Update{table.NewAddSnapshotUpdate(&next), table.NewSetSnapshotRefUpdate(table.MainBranch, next.SnapshotID, table.BranchRef, 0, 0, 0)}))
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
	return verify.Run(r.Context(), options)
}

// afterLoad is a table that runs a hook after each Load.
type afterLoad struct {
	sink.Table
	hook func(table.Metadata)
}

func (t afterLoad) Load(ctx context.Context) (table.Metadata, error) {
	meta, err := t.Table.Load(ctx)
	if err == nil {
		t.hook(meta)
	}
	return meta, err
}

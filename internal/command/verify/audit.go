// Package verify checks one snapshot of a table against the records in Kafka.
//
// Each row, dead letter and Kafka record is reduced to a small struct, a fact. Sorting the facts by partition and
// offset brings a record together with its rows and dead letters (offsets.go). In a table with keys, the puts and
// deletes are then sorted by key, and each key's history is compared with its rows (keys.go). Both checks mark the
// offsets that they have something to report on, and a last sort joins the marks into ranges (marks.go). All three
// sorts spill to disk. Rows that other engines deleted or updated become facts too (edits.go).
//
// The audit uses neither the key index nor the writer's bookkeeping, since those are among the things that it checks.
// It does use the same decoder as ingestion, so it cannot detect a bug in the decoder.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/checkpoint"
	"ingest/committer"
	"ingest/internal/config"
	ice "ingest/internal/iceberg"
	"ingest/internal/kafka/source"
	"ingest/internal/record/format"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/mapping"
	"ingest/internal/table/sink"
	"ingest/writer"
)

// Config is one table's settings and the parts that an audit runs on.
type Config struct {
	config.Table
	Kafka  *source.Cluster
	Open   func(name string) sink.Table
	Memory *writer.Account
	// SpillDir is where the sorts spill to, in unlinked temporary files.
	SpillDir string

	// Deep compares values too.
	Deep bool
	// From, unless zero, starts the audit of each partition at its first record with that timestamp or a later one.
	From time.Time
	// Progress is called from several goroutines, with a count of rows and offsets.
	Progress func(done, total int64)
}

// errExpired reports that maintenance has deleted files of the snapshot under audit.
var errExpired = errors.New("the snapshot expired during the audit; raise retention.file_grace above the time that an audit takes")

// Run audits the table's current snapshot, and changes nothing.
func Run(ctx context.Context, cfg Config) Report {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		a := newAudit(cfg)
		err := a.run(ctx)
		a.close()
		if (errors.Is(err, errExpired) || errors.Is(err, fs.ErrNotExist)) && attempt < attempts {
			continue
		}
		if err != nil {
			a.report.fail(err)
		}
		if r := a.report.Records; r.Total == r.Unaudited {
			a.report.add(noRecords, Finding{})
		}
		return a.report
	}
}

// audit is one attempt, on one snapshot.
type audit struct {
	Config
	report Report

	table   sink.Table
	meta    table.Metadata
	offsets checkpoint.Offsets
	format  *format.Format
	keyIDs  []int     // field IDs; nil in append mode
	digest  *digester // nil unless Deep

	logs    []*log
	byTopic map[string][]*log
	// missesUpdates says that the table may have applied records that the audit has not seen, apart from those before
	// the audited range. One of them may have deleted a key.
	missesUpdates bool

	// The three sorts: facts by offset, puts and deletes by key, and marks by kind.
	allFacts, steps, marks *sorter
	columns                map[findingKey][]string // the columns to name in each finding

	done  atomic.Int64 // each row and offset counts twice: when it is read, and when it is checked
	total int64
}

func newAudit(cfg Config) *audit {
	return &audit{
		Config: cfg, report: newReport(cfg), table: cfg.Open(cfg.Name), byTopic: map[string][]*log{}, columns: map[findingKey][]string{},
		allFacts: newSorter(cfg, 2, byOffset), steps: newSorter(cfg, 4, byKey), marks: newSorter(cfg, 8, byKind),
	}
}

func (a *audit) close() {
	for _, s := range []*sorter{a.allFacts, a.steps, a.marks} {
		s.records.Close()
	}
}

func (a *audit) run(ctx context.Context) (err error) {
	if a.meta, err = a.load(ctx, a.table); errors.Is(err, catalog.ErrNoTable) {
		return errors.New("the table does not exist: `ingest run` creates it at its first record")
	} else if err != nil {
		return fmt.Errorf("catalog: %w", err)
	}
	head := ice.HeadOf(a.meta).Snapshot
	if head == nil {
		return nil
	}
	a.report.SnapshotID = &head.SnapshotID
	var unsettled error
	a.offsets, unsettled = committer.New(a.meta, committer.Config{Table: a.table}).Recover(ctx)
	history := a.followChain()
	// Ask Kafka right after loading the table. Later, a running daemon's progress and Kafka's retention could look like a gap.
	unreachable := a.openLogs(ctx, history)
	files, err := a.checkFiles(ctx)
	if err = errors.Join(err, unsettled); err != nil {
		return err
	}
	if unreachable != nil {
		return unreachable
	}
	if len(a.offsets) == 0 {
		return errors.New("the table has no Kafka position: ingest has not written to it")
	}
	if a.format, err = mapping.NewFormat(a.Table, a.Kafka); err != nil {
		return err
	}
	if a.keyIDs, err = a.format.Key(a.meta.CurrentSchema()); err != nil {
		return err
	}
	if a.Deep {
		a.digest = newDigester(a.meta, a.Drop)
	}
	reader, ok := a.newRowReader()
	if !ok {
		a.report.add(noKafkaColumns, Finding{})
		return nil
	}
	return a.reconcile(ctx, reader, files)
}

// reconcile compares the table's rows and dead letters with Kafka's records. It reads the table first, since the
// snapshot's files might be deleted during a long read of Kafka.
func (a *audit) reconcile(ctx context.Context, reader *rowReader, files snapshotFiles) error {
	for _, entry := range files.index.Data {
		a.total += entry.DataFile().Count()
	}
	for _, l := range a.logs {
		a.total += l.to - l.from
	}
	if err := reader.read(ctx, files, files.index.Data, isRow); err != nil {
		return err
	}
	if err := reader.readEdits(ctx, files); err != nil {
		return err
	}
	if err := cmp.Or(a.readLetters(ctx), a.readLetterEdits(ctx, files.lost)); err != nil {
		return fmt.Errorf("dead-letter table %s: %w", deadletter.TableName(a.Name), err)
	}
	a.inferStarts(reader)
	// If Kafka fails part way, still check the records that were read, and the rows against each other.
	if err := a.readRecords(ctx); err != nil {
		a.report.fail(err)
	}
	a.reportLogs()
	if err := a.checkOffsets(ctx); err != nil {
		return err
	}
	if err := a.checkKeys(ctx); err != nil {
		return err
	}
	return a.reportMarks(ctx)
}

func (a *audit) load(ctx context.Context, t sink.Table) (table.Metadata, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Checkpoint.Timeout)
	defer cancel()
	return t.Load(ctx)
}

// readLetters makes a fact of each dead letter. Call it after choosing the snapshot: dead letters are committed before
// the offsets that cover them, so it then finds all of the snapshot's, and perhaps later ones.
func (a *audit) readLetters(ctx context.Context) error {
	pending, err := deadletter.NewQueue(a.Name, a.Open).Pending(ctx, a.meta)
	if err != nil {
		return err
	}
	return pending.Places(ctx, a.offsets, func(topic string, partition int32, offset int64, settled bool) error {
		l := a.logOf(topic, int64(partition))
		if l == nil || offset >= l.next {
			return nil
		}
		f := fact{log: l.id, offset: offset, what: isLetter}
		if settled {
			f.what = isSettledLetter
		}
		return a.allFacts.add(f)
	})
}

// workers is how many files or partitions are read at once.
func (a *audit) workers() int {
	const each = 16 << 20
	return int(max(1, min(int64(runtime.GOMAXPROCS(0)), 8, a.Memory.Share()/each)))
}

func (a *audit) advance(n int64) { a.Progress(min(a.done.Add(n)/2, a.total), a.total) }

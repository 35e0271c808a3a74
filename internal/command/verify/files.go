package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"
	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"ingest/catalog"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/live"
	"ingest/internal/table/deadletter"
	"ingest/internal/table/sink"
)

// snapshotFiles are the files of the snapshot under audit.
type snapshotFiles struct {
	fs    icebergio.IO
	index *live.Index
	lost  map[string]bool // data files that cannot be read; their records count as missing
}

// checkFiles checks that every file of every retained snapshot exists and has its recorded size. It also covers the
// dead-letter and receipts tables.
func (a *audit) checkFiles(ctx context.Context) (files snapshotFiles, err error) {
	main, err := a.checkTable(ctx, a.table, a.meta)
	if err != nil {
		return files, err
	}
	all := main.badFiles
	for _, name := range []string{deadletter.TableName(a.Name), deadletter.ReceiptsName(a.Name)} {
		t := a.Open(name)
		meta, err := a.load(ctx, t)
		if errors.Is(err, catalog.ErrNoTable) {
			continue
		} else if err != nil {
			return files, fmt.Errorf("catalog: %w", err)
		}
		c, err := a.checkTable(ctx, t, meta)
		if err != nil {
			return files, err
		}
		all = append(all, c.badFiles...)
	}
	slices.SortFunc(all, func(a, b badFile) int { return cmp.Compare(a.path, b.path) })
	for _, k := range []kind{missingFile, damagedFile} {
		var f Finding
		for _, l := range all {
			if l.kind == k {
				if f.Count++; f.Count <= maxListed {
					f.Files = append(f.Files, l.path)
				}
			}
		}
		if f.Count > 0 {
			a.report.add(k, f)
		}
	}

	files = snapshotFiles{main.fs, live.NewIndex(a.meta, main.current, nil), map[string]bool{}}
	for _, l := range main.badFiles {
		if l.snapshot == *a.report.SnapshotID && l.needed {
			return files, fmt.Errorf("the rows cannot be read without %s", l.path)
		}
		files.lost[l.path] = true
	}
	return files, nil
}

// reference is a file, and the newest snapshot that names it.
type reference struct {
	path     string
	size     int64 // negative if none is recorded
	snapshot int64
	// needed says that no row of the snapshot can be read without it. That holds for all but data files and statistics.
	needed bool
}

// badFile is a file that is missing or damaged.
type badFile struct {
	reference
	kind kind
}

// fileCheck goes through the files of one table.
type fileCheck struct {
	table   sink.Table
	fs      icebergio.IO
	seen    map[xxh3.Uint128]struct{}
	reader  live.Reader
	current []iceberg.ManifestEntry
	lookups *errgroup.Group

	mu       sync.Mutex
	badFiles []badFile // guarded by mu
}

func (a *audit) checkTable(ctx context.Context, t sink.Table, meta table.Metadata) (c *fileCheck, err error) {
	const parallelLookups = 16
	c = &fileCheck{table: t, seen: map[xxh3.Uint128]struct{}{}}
	if c.fs, err = t.FS(ctx); err != nil || ice.HeadOf(meta).Snapshot == nil {
		return c, err
	}
	var walking context.Context
	c.lookups, walking = errgroup.WithContext(ctx)
	c.lookups.SetLimit(parallelLookups)
	err = c.walk(walking, meta)
	if err = cmp.Or(c.lookups.Wait(), err); err != nil {
		return nil, err
	}
	a.report.Files += int64(len(c.seen))
	if c.seen = nil; len(c.badFiles) == 0 {
		return c, nil
	}
	// A file is deleted only after its snapshots have expired. So it is really lost only if its snapshot is still
	// retained now.
	now, err := a.load(ctx, t)
	if err != nil {
		return nil, fmt.Errorf("catalog: %w", err)
	}
	expired := func(l badFile) bool { return now.SnapshotByID(l.snapshot) == nil }
	if slices.ContainsFunc(c.badFiles, func(l badFile) bool { return expired(l) && l.snapshot == ice.HeadOf(meta).ID() }) {
		return nil, errExpired
	}
	c.badFiles = slices.DeleteFunc(c.badFiles, expired)
	return c, nil
}

func (c *fileCheck) walk(ctx context.Context, meta table.Metadata) error {
	head := ice.HeadOf(meta).Snapshot
	if err := c.snapshot(ctx, head, true); err != nil {
		return err
	}
	newestFirst := func(a, b table.Snapshot) int { return cmp.Compare(b.SequenceNumber, a.SequenceNumber) }
	others := slices.SortedFunc(slices.Values(meta.Snapshots()), newestFirst)
	for i := range others {
		if err := c.snapshot(ctx, &others[i], false); err != nil {
			return err
		}
	}
	for f := range meta.Statistics() {
		c.lookUp(reference{path: f.StatisticsPath, size: f.FileSizeInBytes, snapshot: f.SnapshotID})
	}
	for f := range meta.PartitionStatistics() {
		c.lookUp(reference{path: f.StatisticsPath, size: f.FileSizeInBytes, snapshot: f.SnapshotID})
	}
	return nil
}

func (c *fileCheck) snapshot(ctx context.Context, s *table.Snapshot, current bool) error {
	list := reference{path: s.ManifestList, size: -1, snapshot: s.SnapshotID, needed: true}
	if list.path == "" || !c.firstVisit(list.path) {
		return nil
	}
	data, ok, err := c.get(ctx, list)
	if !ok {
		return err
	}
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(data))
	// Avro has no end marker, so a list that was cut after its header reads as an empty one.
	if err != nil || len(manifests) == 0 && ice.DataFiles.Of(s) > 0 {
		c.addBadFile(list, damagedFile)
		return nil
	}
	for _, m := range manifests {
		manifest := reference{path: m.FilePath(), size: m.Length(), snapshot: s.SnapshotID, needed: true}
		// If the current snapshot lists a manifest twice, readers see its rows twice, and so must the audit.
		if !c.firstVisit(manifest.path) && !current {
			continue
		}
		data, ok, err := c.get(ctx, manifest)
		if err != nil {
			return err
		} else if !ok {
			continue
		}
		entries, err := c.reader.Read(m, data)
		if err != nil {
			c.addBadFile(manifest, damagedFile)
		}
		for _, entry := range entries {
			f := entry.DataFile()
			c.lookUp(reference{path: f.FilePath(), size: f.FileSizeBytes(), snapshot: s.SnapshotID, needed: !live.IsData(f)})
		}
		if current {
			c.current = append(c.current, entries...)
		}
	}
	return nil
}

func (c *fileCheck) firstVisit(path string) bool {
	hash := xxh3.HashString128(path)
	_, seen := c.seen[hash]
	c.seen[hash] = struct{}{}
	return !seen
}

func (c *fileCheck) get(ctx context.Context, r reference) (data []byte, ok bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	data, err = c.table.Get(ctx, r.path)
	ok, err = c.checkResult(r, int64(len(data)), err)
	return data, ok, err
}

func (c *fileCheck) lookUp(r reference) {
	if !c.firstVisit(r.path) {
		return
	}
	c.lookups.Go(func() error {
		size, err := c.sizeOf(r.path)
		_, err = c.checkResult(r, size, err)
		return err
	})
}

func (c *fileCheck) sizeOf(path string) (int64, error) {
	file, err := c.fs.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// checkResult takes the result of reading a file or its size. It records a missing or damaged file, and returns any
// other error.
func (c *fileCheck) checkResult(r reference, size int64, err error) (ok bool, _ error) {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		c.addBadFile(r, missingFile)
	case err != nil:
		return false, err
	case r.size >= 0 && size != r.size:
		c.addBadFile(r, damagedFile)
	default:
		return true, nil
	}
	return false, nil
}

func (c *fileCheck) addBadFile(r reference, k kind) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.badFiles = append(c.badFiles, badFile{r, k})
}

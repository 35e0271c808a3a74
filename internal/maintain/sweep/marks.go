package sweep

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/google/uuid"

	"ingest/catalog"
	"ingest/internal/iceberg/stored"
)

// A mark records since when a file has been unreachable. Marks are stored in files named UUID.marks. Version 1 is
//
//	"ingest-marks 1 <table UUID>\n"
//	for each unreachable file, in order of ID: the ID, and since when, in Unix nanoseconds (8 bytes)
//	the CRC-32 (IEEE) of all that came before (4 bytes)
//
// with big-endian numbers. A run writes a new file and then deletes those that
// it read. Runs that overlap or are killed leave several, and then a mark counts
// only if all of them have it, from the latest of their times. So a run that saw
// a file reachable is not overruled by a slower one.
const (
	// marksDir is hidden from Spark's removal of orphans.
	marksDir    = "_ingest/sweep"
	marksSuffix = ".marks"
	// clockName is a file that is written only to read its time.
	clockName = "clock"

	idSize   = 16
	markSize = idSize + 8

	// maxMarksFiles is the most files of marks that are read. More count as damaged.
	maxMarksFiles = 32
	// clockSlack is the skew that is ignored. Stores round their times to seconds.
	clockSlack = 2 * time.Second
)

// fileID is a hash of a file's name, size and modification time, so a file that is overwritten gets a new ID. The hash
// is a strong one, since a collision would give a file another file's mark.
type fileID [idSize]byte

func idOf(name string, f catalog.File) fileID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", f.Size, f.Modified.UnixMilli(), name))
	return fileID(sum[:])
}

func (l layout) marksHeader() string {
	return fmt.Sprintln(stored.Marks.Name, stored.Marks.Version, l.uuid)
}

// marks are the marks that earlier runs stored.
type marks struct {
	locations  []string
	marksFiles []*marksFile
}

// since returns when the file was marked. IDs must be asked for in order.
func (m *marks) since(id fileID) (latest time.Time, marked bool) {
	for _, g := range m.marksFiles {
		at, ok := g.seek(id)
		if !ok {
			return time.Time{}, false
		}
		if at.After(latest) {
			latest = at
		}
	}
	return latest, len(m.marksFiles) > 0
}

// rewind must be called before each series of calls to since.
func (m *marks) rewind() {
	for _, g := range m.marksFiles {
		if g.all != nil {
			g.records = bufio.NewReader(io.NewSectionReader(g.all, 0, g.all.Size()))
		}
	}
}

// marksFile reads the local copy of one file of marks. The zero value has no marks.
type marksFile struct {
	all     *io.SectionReader
	records *bufio.Reader // the rest of all
}

func (g *marksFile) seek(id fileID) (time.Time, bool) {
	for g.records != nil {
		record, err := g.records.Peek(markSize)
		if err != nil {
			break
		}
		if order := bytes.Compare(record[:idSize], id[:]); order >= 0 {
			return time.Unix(0, int64(binary.BigEndian.Uint64(record[idSize:]))), order == 0
		}
		_, _ = g.records.Discard(markSize)
	}
	return time.Time{}, false
}

func appendMark(to []byte, id fileID, since time.Time) []byte {
	return binary.BigEndian.AppendUint64(append(to, id[:]...), uint64(since.UnixNano()))
}

// readMarks downloads the stored marks. It also returns how far the object store's clock is ahead of Now.
func (r *run) readMarks(ctx context.Context) (m *marks, skew time.Duration, err error) {
	dir := r.layout.locate(marksDir)
	clock, timed, before := dir+"/"+clockName, r.storeClock && !r.DryRun, r.Now()
	if timed {
		if err := r.upload(ctx, clock, func(w io.Writer) error { _, err := io.WriteString(w, "\n"); return err }); err != nil {
			return nil, 0, err
		}
	}
	// A concurrent run may replace the marks between listing and reading.
	for range 5 {
		m = &marks{}
		var written time.Time
		err = r.Table.List(ctx, dir, func(f catalog.File) error {
			if f.Location == clock {
				written = f.Modified
			} else if strings.HasSuffix(f.Location, marksSuffix) {
				m.locations = append(m.locations, f.Location)
			}
			return nil
		})
		if err != nil {
			return nil, 0, err
		}
		if timed && written.IsZero() {
			return nil, 0, refuse("the store does not list %q, which was just written; use one whose listings are consistent", clock)
		}
		if timed && (written.Before(before.Add(-clockSlack)) || written.After(r.Now().Add(clockSlack))) {
			skew = written.Sub(before)
		}
		if err = r.fetchMarks(m); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return m, skew, err
}

func (r *run) fetchMarks(m *marks) error {
	if len(m.locations) > maxMarksFiles {
		return nil
	}
	for _, location := range m.locations {
		contents, err := r.download(location)
		if err != nil {
			return fmt.Errorf("read marks: %w", err)
		}
		// A newer version may keep files for reasons that this one does not know.
		var version int
		_, _ = fmt.Fscanf(io.NewSectionReader(contents, 0, 32), stored.Marks.Name+" %d", &version) // damage shows below
		if err := stored.Marks.Admit(version); err != nil {
			return refuse("%v, or delete %q, which starts the grace period again", err, location)
		}
		g := openMarksFile(contents, r.layout.marksHeader())
		if g.all == nil {
			r.Log.Warn("marks are damaged, or of another table; the grace period starts again", "file", location)
		}
		m.marksFiles = append(m.marksFiles, g)
	}
	return nil
}

func (r *run) download(location string) (*io.SectionReader, error) {
	f, err := r.fs.Open(location)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	local, err := r.spools.create()
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(local, f); err != nil {
		return nil, err
	}
	return local.contents()
}

func openMarksFile(contents *io.SectionReader, header string) *marksFile {
	start, end := int64(len(header)), contents.Size()-crc32.Size
	if end < start {
		return &marksFile{}
	}
	head, tail, sum := make([]byte, start), make([]byte, crc32.Size), crc32.NewIEEE()
	_, headErr := contents.ReadAt(head, 0)
	_, tailErr := contents.ReadAt(tail, end)
	_, sumErr := io.CopyN(sum, contents, end)
	if errors.Join(headErr, tailErr, sumErr) != nil || string(head) != header || !bytes.Equal(tail, sum.Sum(nil)) {
		return &marksFile{}
	}
	return &marksFile{all: io.NewSectionReader(contents, start, end-start)}
}

func (r *run) replaceMarks(ctx context.Context, old *marks, records *spool) error {
	contents, err := records.contents()
	if err != nil {
		return err
	}
	err = r.upload(ctx, r.layout.locate(marksDir+"/"+uuid.NewString()+marksSuffix), func(w io.Writer) error {
		sum := crc32.NewIEEE()
		_, err := io.Copy(io.MultiWriter(w, sum), io.MultiReader(strings.NewReader(r.layout.marksHeader()), contents))
		if err == nil {
			_, err = w.Write(sum.Sum(nil))
		}
		return err
	})
	if err != nil {
		return err
	}
	return inParallel(ctx, parallelCalls, old.locations, func(location *string) error { return r.Table.Delete(ctx, *location) })
}

// upload leaves no file if fill fails.
func (r *run) upload(ctx context.Context, location string, fill func(io.Writer) error) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	w, err := r.Table.Upload(ctx, location)
	if err != nil {
		return err
	}
	if err := fill(w); err != nil {
		abort()
		_ = w.Close()
		return err
	}
	return w.Close()
}

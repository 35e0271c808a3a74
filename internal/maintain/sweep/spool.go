package sweep

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"ingest/internal/storage/tempfile"
)

// spools owns a run's temporary files.
type spools struct {
	dir   string
	files []*os.File
}

func (s *spools) create() (*spool, error) {
	f, err := tempfile.Unlinked(s.dir)
	if err != nil {
		return nil, fmt.Errorf("make a spill file: %w", err)
	}
	s.files = append(s.files, f)
	return &spool{bufio.NewWriter(f), f}, nil
}

func (s *spools) close() {
	for _, f := range s.files {
		_ = f.Close()
	}
}

// spool is a temporary file that is written and then read. A failed write is
// reported by contents.
type spool struct {
	*bufio.Writer
	file *os.File
}

func (s *spool) contents() (*io.SectionReader, error) {
	if err := s.Flush(); err != nil {
		return nil, fmt.Errorf("write a spill file: %w", err)
	}
	size, err := s.file.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(s.file, 0, size), err
}

// candidate is a listed file that is unreachable.
type candidate struct {
	id   fileID
	size int64
	name string // relative to the location
}

func (s *spool) add(c candidate) {
	record := append(s.AvailableBuffer(), c.id[:]...)
	record = binary.BigEndian.AppendUint64(record, uint64(c.size))
	record = binary.BigEndian.AppendUint32(record, uint32(len(c.name)))
	_, _ = s.Write(append(record, c.name...))
}

func (s *spool) each(visit func(candidate) error) error {
	contents, err := s.contents()
	if err != nil {
		return err
	}
	in := bufio.NewReader(contents)
	var head [idSize + 8 + 4]byte
	for left := contents.Size(); left > 0; {
		if _, err := io.ReadFull(in, head[:]); err != nil {
			return fmt.Errorf("read a spill file: %w", err)
		}
		name := make([]byte, binary.BigEndian.Uint32(head[idSize+8:]))
		if _, err := io.ReadFull(in, name); err != nil {
			return fmt.Errorf("read a spill file: %w", err)
		}
		left -= int64(len(head) + len(name))
		if err := visit(candidate{fileID(head[:]), int64(binary.BigEndian.Uint64(head[idSize:])), string(name)}); err != nil {
			return err
		}
	}
	return nil
}

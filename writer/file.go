package writer

import "unsafe"

const magic = "PAR1"

// file is a Parquet file that is being written.
type file struct {
	upload *upload
	key    string // its partition's

	chunks    []chunk // the open row group, by column; nil if there is none
	groupRows int64
	groupSize int64 // about what the open row group will take in the file

	groups    []rowGroup
	rows      int64    // in groups
	size      int64    // of the magic and groups
	parts     [][]byte // the bytes of those that are not yet sent
	partsSize int64
	streamed  bool

	memory int64 // as last counted
}

// rowGroup is what the footer and the metrics need of a finished row group.
type rowGroup struct {
	offset, rows int64
	chunks       []chunkInfo
}

func newFile(location, key string) *file {
	const n = int64(len(magic))
	return &file{upload: &upload{location: location}, key: key, parts: [][]byte{[]byte(magic)}, size: n, partsSize: n}
}

// buffered returns the bytes of the file that are in memory.
func (f *file) buffered() int64 { return f.partsSize + f.groupSize }

// reached reports whether size is within a sixteenth of limit. Sizes are estimates, so that counts as reaching it.
func reached(size, limit int64) bool { return size >= limit-limit/16 }

func (f *file) full(s *settings) bool { return reached(f.size+f.groupSize, s.fileSize) }

// done reports whether the file is large enough to close, counting only finished row groups. The estimate for
// an open one can be many times too high, and compaction would keep rewriting a file that came out so small.
func (f *file) done(s *settings) bool { return f.size >= s.fileSize-s.fileSize/16*3 }

func (f *file) groupFull(s *settings) bool { return reached(f.groupSize, s.rowGroupSize) }

// room estimates the rows that the open row group can still take, at least one.
// rowSize is the guess to use while the file is empty.
func (f *file) room(s *settings, rowSize int64) int64 {
	if rows := f.rows + f.groupRows; rows > 0 {
		rowSize = (f.size + f.groupSize) / rows
	}
	return 1 + max(0, min(s.fileSize-f.size, s.rowGroupSize)-f.groupSize)/(rowSize+1)
}

// measure updates groupSize and memory, and returns how much memory has grown.
func (f *file) measure() int64 {
	memory := int64(unsafe.Sizeof(*f)) + f.partsSize
	if f.streamed {
		memory += streamCost
	}
	f.groupSize = 0
	for i := range f.chunks {
		f.groupSize += f.chunks[i].estimate()
		memory += f.chunks[i].memory()
	}
	for _, g := range f.groups {
		for i := range g.chunks {
			memory += int64(unsafe.Sizeof(g.chunks[i])) + g.chunks[i].stats.memory()
		}
	}
	grown := memory - f.memory
	f.memory = memory
	return grown
}

// endGroup moves the open row group, whose chunks are sealed, to the finished ones.
func (f *file) endGroup() {
	if f.groupRows > 0 {
		g := rowGroup{offset: f.size, rows: f.groupRows, chunks: make([]chunkInfo, len(f.chunks))}
		for i := range f.chunks {
			c := &f.chunks[i]
			g.chunks[i] = c.chunkInfo
			f.parts = append(f.parts, c.pages...)
			f.partsSize += c.size
			f.size += c.size
		}
		f.groups = append(f.groups, g)
		f.rows += f.groupRows
	}
	f.chunks, f.groupRows, f.groupSize = nil, 0, 0
}

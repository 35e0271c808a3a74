package main

import (
	"bufio"
	"errors"
	"math/rand/v2"
	"os"
)

// upserts writes narrow events whose IDs are drawn evenly from [first, end). Both are
// multiples of four, and an ID equals its line's number modulo four, so that
// load deals all events of one ID to the same one of four Kafka partitions.
func upserts(count, first, end int, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(file, 1<<20)
	e := &event{Rand: rand.New(rand.NewPCG(3, 4))}
	var line []byte
	for n := range count {
		e.text, e.ends = e.text[:0], e.ends[:0]
		e.head(first + e.IntN((end-first)/4)*4 + n%4)
		e.narrow()
		line = append(line[:0], '{')
		from := 0
		for _, to := range e.ends {
			line, from = append(append(line, e.text[from:to]...), ','), to
		}
		line = append(line[:len(line)-1], '}', '\n')
		if _, err := out.Write(line); err != nil {
			break // Flush reports it
		}
	}
	return errors.Join(out.Flush(), file.Close())
}

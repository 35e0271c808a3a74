package scan

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/rivo/uniseg"
)

const (
	pageRows = 500 // rows measured together, and all that is held in memory
	minWidth = 12  // text is shortened this far before a column is left out
	gap      = "  "
	ellipsis = "…"
)

// WriteTable writes the rows as aligned columns that fit width terminal cells;
// 0 means any width. Text is shortened to fit, numbers and times are not, and a
// closing note names the columns that were left out. If later rows need other
// widths, the heading is written again.
func WriteTable(w io.Writer, schema *iceberg.Schema, rows iter.Seq2[arrow.RecordBatch, error], width int) error {
	if width <= 0 {
		width = math.MaxInt32
	}
	fields := schema.Fields()
	p := printer{w: w, width: width, fewest: len(fields)}
	for _, f := range fields {
		p.columns = append(p.columns, newColumn(f))
	}
	err := eachRow(fields, rows, p.add)
	if err != nil && len(p.page) == 0 {
		return err
	}
	return cmp.Or(err, p.flush(), p.noteLeftOut())
}

type column struct {
	name   string
	typ    iceberg.Type
	number bool // aligned right
	whole  bool // a shortened value would mislead
	widest int  // of the values so far
}

func newColumn(f iceberg.NestedField) column {
	c := column{name: string(appendVisible(nil, f.Name, false)), typ: f.Type}
	switch f.Type.(type) {
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.Float32Type, iceberg.Float64Type, iceberg.DecimalType:
		c.number, c.whole = true, true
	case iceberg.TimeType, iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		c.whole = true
	}
	return c
}

// wanted is the width that shortens nothing.
func (c column) wanted() int { return max(c.widest, uniseg.StringWidth(c.name), 1) }

func (c column) needed() int {
	if c.whole {
		return max(c.widest, min(c.wanted(), 2*minWidth))
	}
	return min(c.wanted(), minWidth)
}

type printer struct {
	w       io.Writer
	width   int
	columns []column
	page    [][]string
	widths  []int // under the last heading; nil before the first
	fewest  int   // the fewest columns that any page has shown
	encoder encoder
}

func (p *printer) add(arrays []arrow.Array, row int) error {
	// Widths only grow, so a column that was left out never comes back.
	cells := make([]string, p.fewest)
	for i := range cells {
		c := &p.columns[i]
		cells[i] = shorten(p.cell(c.typ, arrays[i], row), p.width)
		c.widest = max(c.widest, uniseg.StringWidth(cells[i]))
	}
	if p.encoder.err != nil {
		return p.encoder.err
	}
	if p.page = append(p.page, cells); len(p.page) == pageRows {
		return p.flush()
	}
	return nil
}

// cell formats a value as in JSON, but with no quotes around it.
func (p *printer) cell(t iceberg.Type, a arrow.Array, row int) string {
	if isNull(a, row) {
		return "NULL"
	}
	e := &p.encoder
	e.buf = e.buf[:0]
	if text, ok := a.(arrow.TypedArray[string]); ok {
		e.buf = appendVisible(e.buf, text.Value(row), false)
		return string(e.buf)
	}
	e.value(t, a, row)
	return string(bytes.TrimSuffix(bytes.TrimPrefix(e.buf, []byte(`"`)), []byte(`"`)))
}

// layout gives the widths of the leading columns that fit.
func (p *printer) layout() []int {
	widths := []int{}
	spare := p.width + len(gap)
	for i, c := range p.columns[:p.fewest] {
		w := min(c.needed(), p.width)
		if i > 0 && w+len(gap) > spare {
			break
		}
		widths = append(widths, w)
		spare -= w + len(gap)
	}
	for grew := true; grew; {
		grew = false
		for i := range widths {
			if spare > 0 && widths[i] < p.columns[i].wanted() {
				widths[i]++
				spare--
				grew = true
			}
		}
	}
	return widths
}

func (p *printer) flush() error {
	var out strings.Builder
	if widths := p.layout(); p.widths == nil || !slices.Equal(widths, p.widths) {
		if p.widths != nil {
			out.WriteByte('\n')
		}
		p.widths, p.fewest = widths, len(widths)
		var names, rules []string
		for i, w := range widths {
			names, rules = append(names, p.columns[i].name), append(rules, strings.Repeat("-", w))
		}
		out.WriteString(p.line(names) + p.line(rules))
	}
	for _, cells := range p.page {
		out.WriteString(p.line(cells))
	}
	p.page = p.page[:0]
	_, err := io.WriteString(p.w, out.String())
	return err
}

func (p *printer) line(cells []string) string {
	var line strings.Builder
	for i, w := range p.widths {
		cell := shorten(cells[i], w)
		padding := strings.Repeat(" ", max(0, w-uniseg.StringWidth(cell)))
		if p.columns[i].number {
			line.WriteString(padding + cell + gap)
		} else {
			line.WriteString(cell + padding + gap)
		}
	}
	return strings.TrimRight(line.String(), " ") + "\n"
}

func (p *printer) noteLeftOut() error {
	var names []string
	for _, c := range p.columns[p.fewest:] {
		names = append(names, c.name)
	}
	if len(names) == 0 {
		return nil
	}
	count := fmt.Sprintf("%d of %d columns left out; --json shows all:", len(names), len(p.columns))
	_, err := fmt.Fprintf(p.w, "\n%s\n%s\n", shorten(count, p.width), shorten(strings.Join(names, ", "), p.width))
	return err
}

// shorten cuts s between characters, so that with its ellipsis it fits width cells.
func shorten(s string, width int) string {
	used, fits, state := 0, 0, -1
	for rest := s; rest != ""; {
		var w int
		_, rest, w, state = uniseg.FirstGraphemeClusterInString(rest, state)
		if used += w; used > width {
			return s[:fits] + ellipsis
		}
		if used < width {
			fits = len(s) - len(rest)
		}
	}
	return s
}

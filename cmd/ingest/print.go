package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

// printable escapes what a terminal would act on rather than show.
func printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if strconv.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func printableLines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

// text is where a command prints for people. With --json that goes nowhere, and finish prints the result.
func (a *app) text() io.Writer {
	if a.json {
		return io.Discard
	}
	return a.stdout
}

// printf prints one line. It escapes control characters, since the arguments may come from records.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.text(), printable(fmt.Sprintf(format, args...)))
}

// finish prints a command's result if --json asks for it. Unless ok, the command fails, and its output has said why.
func (a *app) finish(result any, ok bool) (err error) {
	if !ok {
		err = errReported
	}
	if a.json {
		err = cmp.Or(a.printJSON(result), err)
	}
	return err
}

func (a *app) printJSON(value any) error { return a.writeJSON(value, "  ") }

// writeJSON prints a value, on one line if indent is empty.
func (a *app) writeJSON(value any, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// The encoder escapes ASCII's controls only, and terminals act on others too.
	var out strings.Builder
	for _, r := range text.String() {
		if r == '\n' || strconv.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(a.stdout, out.String())
	return err
}

// printColumns prints rows of cells, aligned.
func (a *app) printColumns(rows [][]string) {
	w := tabwriter.NewWriter(a.text(), 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // as with every print, a closed pipe ends the process
}

// orDash formats a value, or returns a dash if it is nil.
func orDash[T any](n *T, format func(T) string) string {
	if n == nil {
		return "-"
	}
	return format(*n)
}

func count[N int | int64 | float64](n N) string { return humanize.Comma(int64(n)) }
func size(n int64) string                       { return humanize.IBytes(uint64(n)) }
func offset(n int64) string                     { return strconv.FormatInt(n, 10) }
func timestamp(t time.Time) string              { return t.Format(time.RFC3339) }

// seconds formats a duration to about three digits.
func seconds(s float64) string {
	d, unit := time.Duration(s*float64(time.Second)), time.Second
	if d < time.Minute {
		unit = 10 * time.Millisecond
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(unit).String())
}

// terminalWidth is 0 if w is not a terminal.
func terminalWidth(w io.Writer) int {
	if f, ok := w.(*os.File); ok {
		if width, _, err := term.GetSize(int(f.Fd())); err == nil {
			return width
		}
	}
	return 0
}

package main

import (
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

// printf prints one line. It escapes control characters, since the arguments may come from records.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
}

func (a *app) printJSON(value any) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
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
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // as with every print, a closed pipe ends the process
}

// orDash formats a number, or returns a dash if it is nil.
func orDash(n *int64, format func(int64) string) string {
	if n == nil {
		return "-"
	}
	return format(*n)
}

func count(n int64) string  { return humanize.Comma(n) }
func size(n int64) string   { return humanize.IBytes(uint64(n)) }
func offset(n int64) string { return strconv.FormatInt(n, 10) }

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

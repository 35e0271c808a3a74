package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A decoder reads one config and collects its problems.
type decoder struct {
	file   string
	getenv func(string) (string, bool)
	// catalogOnly skips the settings that only reading from Kafka needs.
	catalogOnly bool
	// offline reads only the tables.
	offline   bool
	keyChecks []KeyCheck
	problems  []problem

	// The file's text and the variables in it, as maskReferences returns them.
	masked     string
	references []string

	hasRegistry bool
	control     string // kafka.control_topic
}

type problem struct {
	line, column int // 0: unknown
	text         string
}

// maxQuote is the most bytes of a value that a message repeats.
const maxQuote = 1000

// fail records a problem with n. A node whose value is already known to be
// bad gets no second message.
func (d *decoder) fail(n *node, format string, args ...any) {
	if n.kind == invalid {
		return
	}
	for i, arg := range args {
		if s := fmt.Sprint(arg); len(s) > maxQuote {
			args[i] = strings.ToValidUTF8(s[:maxQuote], "") + "…"
		}
	}
	text := fmt.Sprintf(format, args...)
	if n.path != "" {
		text = n.path + ": " + text
	}
	d.problems = append(d.problems, problem{n.line, n.column, text})
}

func (d *decoder) err() error {
	slices.SortStableFunc(d.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	seen := map[problem]bool{} // a setting under defaults is decoded once per table
	for _, p := range d.problems {
		if seen[p] {
			continue
		}
		seen[p] = true
		switch {
		case p.column > 0:
			errs = append(errs, fmt.Errorf("%s:%d:%d: %s", d.file, p.line, p.column, p.text))
		case p.line > 0:
			errs = append(errs, fmt.Errorf("%s:%d: %s", d.file, p.line, p.text))
		case d.file != "":
			errs = append(errs, fmt.Errorf("%s: %s", d.file, p.text))
		default:
			errs = append(errs, errors.New(p.text))
		}
	}
	return errors.Join(errs...)
}

// Package shell quotes arguments in the commands that ingest prints for users to paste.
package shell

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\pL\pN_./-]+$`)

// Word quotes s, unless a POSIX shell would take it as it is.
func Word(s string) string {
	if plain.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

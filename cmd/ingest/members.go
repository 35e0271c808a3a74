package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/command/doctor"
	"ingest/internal/command/inspect"
	"ingest/internal/daemon/health"
)

// printMembers lists the members of each group that has more than one, as Kafka describes them.
func (a *app) printMembers(tables []inspect.Status) {
	rows := [][]string{{"TABLE", "MEMBER", "HOST", "ROLE", "PARTITIONS"}}
	for _, t := range tables {
		if t.Group == nil || len(t.Group.Members) <= 1 {
			continue
		}
		for _, m := range t.Group.Members {
			role, partitions := "-", partitionsOf(m)
			switch {
			case t.Group.Rebalancing:
				partitions = "rebalancing"
			case t.Group.Committer == m.Name:
				role = "committer"
			case t.Group.Committer != "":
				role = "sender"
			}
			rows = append(rows, []string{t.Table, m.Name, cmp.Or(m.Host, "-"), role, partitions})
		}
	}
	if len(rows) > 1 {
		a.printf("")
		a.printColumns(rows)
	}
	for _, t := range tables {
		if t.Group != nil && t.Group.Note != "" {
			a.printf("%s: %s", t.Table, t.Group.Note)
		}
	}
}

// printGroups lists the members of each group, as the daemons themselves describe them.
func (a *app) printGroups(groups []doctor.Group) {
	if len(groups) == 0 {
		return
	}
	rows := [][]string{{"TABLE", "MEMBER", "DAEMON", "ROLE", "PARTITIONS"}}
	for _, g := range groups {
		for _, m := range g.Members {
			if m.Role == "" && m.Name == g.Committer {
				m.Role = "named committer"
			}
			rows = append(rows, []string{g.Table, m.Name, cmp.Or(m.URL, "not asked"), cmp.Or(m.Role, "-"), partitionsOf(m.MemberReport)})
		}
	}
	a.printf("")
	a.printColumns(rows)
}

// partitionsOf formats a member's partitions as "clicks 4; orders 0-2, 7". Those that do not fit on a line are only counted.
func partitionsOf(m health.MemberReport) string {
	const maxWidth = 60
	var out strings.Builder
	left := m.Partitions
	for _, topic := range slices.Sorted(maps.Keys(m.Assigned)) {
		lead := "; " + topic + " "
		for rest := m.Assigned[topic]; len(rest) > 0 && out.Len() < maxWidth; lead = ", " {
			n := 1
			for n < len(rest) && rest[n] == rest[n-1]+1 {
				n++
			}
			if fmt.Fprintf(&out, "%s%d", lead, rest[0]); n > 1 {
				fmt.Fprintf(&out, "-%d", rest[n-1])
			}
			rest, left = rest[n:], left-n
		}
	}
	switch listed := strings.TrimPrefix(out.String(), "; "); {
	case m.Partitions == 0:
		return "none"
	case listed == "":
		return strconv.Itoa(left) + " in all"
	case left > 0:
		return fmt.Sprintf("%s and %d more", listed, left)
	default:
		return listed
	}
}

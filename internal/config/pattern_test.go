package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func withTables(entries ...string) string {
	return "kafka: {brokers: [x:1]}\ntables:\n- {" + strings.Join(entries, "}\n- {") + "}\n"
}

func parsed(t *testing.T, entries ...string) *Config {
	t.Helper()
	c, err := Parse("", []byte(withTables(entries...)), func(string) (string, bool) { return "", false })
	require.NoError(t, err)
	return c
}

func matched(c *Config, topics string) (out []string) {
	tables, refused := c.Match(strings.Fields(topics))
	for _, t := range tables {
		out = append(out, fmt.Sprint(t.Name, t.Topics))
	}
	for _, r := range refused {
		out = append(out, r.Topic+": "+r.Why)
	}
	return out
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		entries []string
		topics  string
		want    []string
	}{
		{[]string{`name: 'cdc.{topic}', topic_pattern: 'a|b\..*'`}, "a xa ax b.Big-1", []string{"cdc.a[a]", "cdc.b_big_1[b.Big-1]"}},
		{[]string{`name: '{db}.t_{2}', topic_pattern: '(?P<db>\w+)\.(\w+)\.\d'`}, "x.y.1 x.y.2 x.z.1", []string{"x.t_y[x.y.1 x.y.2]", "x.t_z[x.z.1]"}},
		{[]string{`name: all.logs, topic_pattern: 'log.*'`, `name: own.log2, topics: [log2]`}, "log1 log2 log3", []string{"all.logs[log1 log3]"}},
		{[]string{`name: 'a.{topic}', topic_pattern: x`, `name: 'b.{topic}', topic_pattern: x`}, "x", []string{"a.x[x]", "b.x[x]"}},
		// Rivals stay apart, for the table to decide.
		{[]string{`name: 'a.{topic}', topic_pattern: '.*'`}, "x-y x.y X_y", []string{"a.x_y[x-y]", "a.x_y[x.y]", "a.x_y[X_y]"}},
		{[]string{`name: 'a.{1}', topic_pattern: 'p(.*)'`, `name: A.Own, topics: [t]`, `name: a.u_dlq, topics: [t]`}, "p pown pu pv-dlq pv.dlq.receipts", []string{
			"p: a part of that name is empty",
			"pown: another entry has the table A.Own",
			"pu: its dead letters would go to a.u_dlq, which another entry has",
			"pv-dlq: names that end in _dlq are kept for dead letters",
			"pv.dlq.receipts: names that end in _dlq_receipts are kept for dead letters",
		}},
	} {
		require.Equal(t, c.want, matched(parsed(t, c.entries...), c.topics))
	}
}

func TestSelectStillKnowsTheOtherEntries(t *testing.T) {
	entries := []string{`name: 'a.{topic}', topic_pattern: '.*'`, `name: b.own, topics: [named]`}
	c := parsed(t, entries...)
	require.NoError(t, c.Select("a.named"))
	require.Empty(t, c.Tables)
	require.Empty(t, matched(c, "named other"))

	c = parsed(t, entries...)
	require.ErrorContains(t, c.Select("c.other"), "it has: b.own, a.{topic}")
	require.NoError(t, c.Select("b.own"))
	require.Empty(t, c.Patterns)
}

func TestWhereAndDrop(t *testing.T) {
	table := parsed(t, `name: a.b, topics: t, where: {type: [a, 'b, c'], who: {tier: 007}, gone: null, 'parts[].x': ""}, drop: 'a.b, $.c[*].d'`).Tables[0]
	require.Equal(t, []Condition{
		{Path: "type", Values: []string{"a", "b, c"}}, {Path: "who.tier", Values: []string{"007"}},
		{Path: "gone", Null: true}, {Path: "parts.x", Values: []string{""}},
	}, table.Where)
	require.Equal(t, []string{"a.b", "c.d"}, table.Drop)
}

func TestPatternAndFilterProblems(t *testing.T) {
	for entry, want := range map[string]string{
		`name: a.b, topic_pattern: '*.x'`:                          "is not a regular expression",
		`name: a.b, topic_pattern: 'a)|(b'`:                        "is not a regular expression",
		`name: 'a.{2}', topic_pattern: '(x)'`:                      "{2} is not {topic}",
		`name: 'a.{topic', topic_pattern: x`:                       "brace",
		`name: 'a.{topic}', topics: x`:                             "needs topic_pattern",
		`name: a.b, topics: x, topic_pattern: x`:                   "cannot stand beside topics",
		`name: a.b, topics: x, where: [a, b]`:                      "expected fields with the values",
		`name: a.b, topics: x, where: {a: []}`:                     "expected a value or a list",
		`name: a.b, topics: x, where: {a: b, c}`:                   "has no value",
		`name: a.b, topics: x, drop: ['*.email']`:                  "no wildcards",
		`name: a.b, topics: x, drop: [_kafka_key]`:                 "kafka_columns",
		`name: a.b, topics: x, drop: [a], format: raw`:             "format is raw",
		`name: a.b, topics: x, drop: [A.b], schema: {a: {b: int}}`: "which schema declares",
	} {
		require.Contains(t, problems(t, withTables(entry)), want)
	}
}

package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWatermarkSettings(t *testing.T) {
	plain := parse(t, atTop).Tables[0]
	require.Empty(t, plain.EventTime)
	require.Equal(t, Watermark{IdleAfter: time.Minute, MaxFuture: time.Hour, OnLate: Keep}, plain.Watermark)

	set := parse(t, inTable+"event_time: placed_at\n    watermark: {lateness: 5m, max_future: 0s, on_late: Dead-Letter}\ndefaults: {watermark: {idle_after: 2 s, lateness: 1h}}").Tables[0]
	require.Equal(t, "placed_at", set.EventTime)
	require.Equal(t, Watermark{Lateness: 5 * time.Minute, IdleAfter: 2 * time.Second, OnLate: DeadLetter}, set.Watermark)

	for text, want := range map[string]string{
		"watermark: {on_late: halt}":                "tables[0].watermark.on_late: ",
		"watermark: {idle_after: 0s}":               "is not between 100ms and",
		"watermark: {latenes: 1s}":                  `did you mean "lateness"?`,
		"checkpoint: {freshness: 100ms}":            "is not between 500ms and 24h",
		"checkpoint: {freshness: 1s, interval: 1s}": "6: tables[0].checkpoint.freshness: picks the interval by itself",
	} {
		require.Contains(t, problems(t, inTable+text), want)
	}
}

func TestOwnPaceOverridesTheDefault(t *testing.T) {
	for _, c := range []struct {
		defaults, own       string
		interval, freshness time.Duration
	}{
		{"freshness: 5s", "interval: 1s", time.Second, 0},
		{"interval: 1s", "freshness: 5s", 10 * time.Second, 5 * time.Second},
		{"freshness: 5s", "freshness: 7s", 10 * time.Second, 7 * time.Second},
		{"freshness: 5s", "max_in_flight: 2", 10 * time.Second, 5 * time.Second},
		{"freshness: 5s", "interval: '${EMPTY}'", 10 * time.Second, 5 * time.Second},
	} {
		cfg := parse(t, inTable+"checkpoint: {"+c.own+"}\n  - {name: b.c, topics: c}\ndefaults: {checkpoint: {timeout: 3m, "+c.defaults+"}}")
		require.Equal(t, Checkpoint{c.interval, c.freshness, 3 * time.Minute, 2}, cfg.Tables[0].Checkpoint, c)
		require.Equal(t, cfg.Defaults.Checkpoint, cfg.Tables[1].Checkpoint, "the next table keeps the default")
	}
}

func TestWhatAChangeNeeds(t *testing.T) {
	const rich = inTable + "schema: {a: 'list<struct<b: long>>'}\n    where: {c: d}\n    "
	was := parse(t, rich)
	require.True(t, was.Tables[0].SameButPace(parse(t, rich+"checkpoint: {freshness: 1s}").Tables[0]))
	require.False(t, was.Tables[0].SameButPace(parse(t, rich+"checkpoint: {timeout: 1s}").Tables[0]))

	for text, want := range map[string]struct {
		blocks    []string
		elsewhere bool
	}{
		atTop + "shutdown_timeout: 1s":                                     {},
		atTop + "memory: 1GiB\nhttp: {listen: off}\nstate_dir: x":          {blocks: []string{"memory", "http", "state_dir"}},
		inKafka + "rack: a\ncatalog: {properties: {token: ''}}":            {blocks: []string{"kafka", "catalog"}},
		atTop + "catalog: {warehouse: other}":                              {[]string{"catalog"}, true},
		"kafka: {brokers: 'c:1'}\ntables: [{name: a.b, topics: t}]":        {[]string{"kafka"}, true},
		"kafka: {brokers: 'c:1,b:9092'}\ntables: [{name: a.b, topics: t}]": {blocks: []string{"kafka"}},
	} {
		blocks, elsewhere := was.NeedsRestart(parse(t, text))
		require.Equal(t, want.blocks, blocks, text)
		require.Equal(t, want.elsewhere, elsewhere, text)
	}
}

//go:build interop && linux

package e2e

import (
	wire "encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLimitsOfABatch(t *testing.T) {
	r := newRoomyRig(t)
	huge := record(content{{"a", 1024 * mib}}, 0)
	const crowd = 16_000_000
	bombs := []struct {
		topic, codec string
		records      int
		compressed   []byte
	}{
		{"gzip", "gzip", 1, compress("gzip", huge)},
		{"lz4", "lz4", 1, compress("lz4", huge)},
		{"zstd", "zstd", 1, compress("zstd", huge)},
		{"snappy", "snappy", 1, compress("snappy", record(content{{"a", 129 * mib}}, 0))}, // it packs 21 to 1 at best
		{"claim", "snappy", 1, append(wire.AppendUvarint(nil, 2047*mib), 0, 'a')},
		// These are within the limit as bytes, and take gigabytes as records.
		{"headers", "zstd", 1, compress("zstd", record(literal("{}"), 60_000_000))},
		{"records", "zstd", crowd, compress("zstd", content{{"\x0c\x00\x00\x00\x01\x01\x00", crowd}})},
	}
	tables := []string{"orders" + often}
	for _, b := range bombs {
		r.createTopics(b.topic)
		r.sendValue(b.topic, literal(`{"id":0}`))
		r.sendBatch(b.topic, 0, b.codec, b.records, b.compressed)
		r.sendValue(b.topic, literal(`{"id":1}`))
		tables = append(tables, b.topic+often)
	}
	r.configure(tables...)
	daemon := r.capped("run")
	for i, b := range bombs {
		daemon.await(b.topic+" to halt", func() bool { return daemon.progress(i+1).State == "halted" })
		daemon.awaitLog(`halted" table=shop.` + b.topic + ` .*partition 0 has a batch that decompresses to more than 128 MiB.*ingest offsets set`)
	}
	r.produce("orders", 0, 10)
	daemon.awaitRows(0, 10)
	for i, b := range bombs {
		require.Equal(t, 1, daemon.progress(i+1).Rows, "%s stands right at the batch", b.topic)
	}

	r.run(0, "offsets set --table shop.gzip --partition 0 --to 2 --yes")
	daemon.awaitRows(1, 2)
	daemon.stopWithinCap(1)
	r.holds("shop.gzip", 0, 2)
	require.Regexp(t, `(?s)^shop.gzip: partial.*2 records: 2 in the table.*\(skipped\)`, r.capped("verify --table shop.gzip").exit(0).stdout)
}

// Kafka counts compressed bytes, so one fetch brings all of these.
func TestLimitsOfAFetch(t *testing.T) {
	r := newRoomyRig(t)
	const batches = 30
	for id := range batches {
		padded := content{{fmt.Sprintf(`{"id":%d}`, id), 1}, {" ", 24 * mib}}
		r.sendBatch("orders", int32(id%2), "zstd", 1, compress("zstd", record(padded, 0)))
	}
	r.configure("orders" + often)
	daemon := r.capped("run")
	daemon.awaitRows(0, batches)
	daemon.stopWithinCap(0)
	r.holds("shop.orders", 0, batches)
}

func TestLimitsOfAConfig(t *testing.T) {
	r := newRig(t)
	aliases, merges := "a0: &a0 [x, x]\n", "a0: &a0 {x: y}\n"
	for i := 1; i < 60; i++ {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
		merges += fmt.Sprintf("a%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", i, i-1)
	}
	table := "kafka: {brokers: " + r.broker.Addr + "}\ntables:\n  - name: shop.orders\n    topics: orders\n    "
	for _, c := range []struct{ text, want string }{
		{"# " + strings.Repeat("a", 8*mib), "8 MiB"},
		{"tables: [" + strings.Repeat("a,", 4*mib-10) + "]", "values"},
		{aliases, "values"},
		{merges, "values"},
		{"a: &a [*a]", "line 1|:1"},
		{"tables: " + strings.Repeat("[", 101) + strings.Repeat("]", 101), "100 levels"},
		{"tables: " + strings.Repeat("[", 100_000), "depth|levels"},
		{table + "schema: {a: " + strings.Repeat("list<", mib) + "int" + strings.Repeat(">", mib) + "}", "nest"},
		{table + "where: {" + members(65, "%s: 1") + "}", "64"},
		{table + "writers: 1025", "1024"},
		{table + "checkpoint: {max_in_flight: 1025}", "1024"},
		{table + "checkpoint: {interval: 25h}", "24h"},
		{"memory: 127MiB\n" + table, "128 ?MiB"},
	} {
		r.writeConfig(c.text)
		message := r.capped("run --until-caught-up").exit(2).stderr
		require.Less(t, len(message), 4096, "%.50s: %.200s", c.text, message)
		require.Regexp(t, c.want, message, "%.200s", c.text)
	}
	require.Contains(t, r.capped("run -c /dev/zero").exit(2).stderr, "8 MiB")
}

package format

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"ingest/internal/record"
	"ingest/internal/record/envelope"
	"ingest/internal/record/kafkakey"
	"ingest/internal/record/wire"
)

func javaKey(id int64, size int) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(id))[8-size:])
}

// fromJava gives the number that Java's serializers write as these bytes.
func fromJava(key string) int64 {
	digits, _ := kafkakey.Integer([]byte(key))
	id, _ := strconv.ParseInt(string(digits), 10, 64)
	return id
}

func historyOf(records ...*record.Record) envelope.History {
	return func(context.Context, string) ([]*record.Record, error) { return records, nil }
}

func TestRowsShowHowKeysAreWritten(t *testing.T) {
	table := func(settings string) *keyedTable {
		return newTable(t, tableWith(t, nil, "mode: upsert, key: id"+settings), valued(`{"id":1,"v":1}`))
	}
	tombstone, lacking := keyed("1234", null), keyed("1234", `{"v":2}`)
	java, text := keyed(javaKey(1234, 4), `{"id":1234}`), keyed("5678", `{"id":5678}`)

	k := table("")
	require.Equal(t, []string{"0 no_key", "1 no_key"}, k.apply(tombstone, lacking))
	for _, reject := range k.rejects {
		require.True(t, reject.Halts)
		require.Contains(t, reject.Message, "set `key_format` to integer")
	}
	require.Equal(t, []string{"1234 null"}, k.apply(java))
	require.Equal(t, []string{"delete 825373492", "825373492 2", "delete 7"}, k.apply(tombstone, lacking, keyed(javaKey(7, 4), null)))
	require.Equal(t, []string{"5678 null", "1 no_key"}, k.apply(text, tombstone), "the topic has both kinds")

	require.Equal(t, []string{"delete 1234", "1234 2", "5678 null"}, table("").apply(tombstone, lacking, text))
	require.Equal(t, []string{"1234 2", "999 2"}, table("").apply(lacking, keyed("999", `{"v":2}`)), "no binary integer has three bytes")
	require.Equal(t, []string{"delete 1234"}, table(", key_format: json").apply(tombstone))
	require.Equal(t, []string{"delete 825373492"}, table(", key_format: integer").apply(tombstone))

	k = table(", drop: secret")
	k.apply(tombstone)
	require.Contains(t, k.rejects[0].Message, "set `key_format` to integer")
}

func TestAKafkaKeyThatIsNotTheRowsDeletesNothing(t *testing.T) {
	order := keyed("5", `{"id":9,"customer":5}`)
	k := newTable(t, tableWith(t, nil, "mode: upsert, key: id"), order)
	require.Equal(t, []string{"9 5", "1 no_key"}, k.apply(order, keyed("5", null)))
	require.True(t, k.rejects[0].Halts)
	require.Contains(t, k.rejects[0].Message, "`key_format`")
	k = newTable(t, tableWith(t, nil, "mode: upsert, key: id, key_format: json"), order)
	require.Equal(t, []string{"9 5", "delete 5"}, k.apply(order, keyed("5", null)))
}

// A tombstone deletes the row that its producer meant, or halts the table. It never halts if a row has shown the spelling.
func TestAnyKeyDeletesItsRowOrHalts(t *testing.T) {
	registry := seeded(t)
	registry.SeedSchema("long", 1, 4, sr.Schema{Schema: `"long"`})
	spellings := []struct {
		name  string
		size  int // of a binary integer
		spell func(int64) string
	}{
		{"Short", 2, func(id int64) string { return javaKey(id, 2) }},
		{"Integer", 4, func(id int64) string { return javaKey(id, 4) }},
		{"Long", 8, func(id int64) string { return javaKey(id, 8) }},
		{"text", 0, func(id int64) string { return fmt.Sprint(id) }},
		{"quoted", 0, func(id int64) string { return fmt.Sprintf(`"%d"`, id) }},
		{"object", 0, func(id int64) string { return fmt.Sprintf(`{"id":%d}`, id) }},
		{"Avro", 0, func(id int64) string { return string(binary.AppendVarint([]byte{0, 0, 0, 0, 4}, id)) }},
	}
	random := rand.New(rand.NewPCG(15, 4))
	draw := func(size int) int64 {
		if size == 0 {
			return random.Int64N([]int64{10, 100, 10_000, 500_000, 100_000_000}[random.IntN(5)])
		}
		digits := fmt.Sprint(10_000_000 + random.IntN(90_000_000))
		return fromJava([]string{
			digits[:size], digits[:size], `"` + digits[:size-2] + `"`, "-" + digits[:size-1], ("1e3 " + digits)[:size], "null    "[:size],
			javaKey(random.Int64(), size), javaKey(random.Int64N(1000), size), "\x00\x00\x00\x00\x04\x80\x80\x01"[8-size:],
		}[random.IntN(9)])
	}
	for range 600 {
		s := spellings[random.IntN(len(spellings))]
		shown, id, other := random.IntN(4), draw(s.size), draw(s.size)
		settings, value, quote := "mode: upsert, key: id, schema: {id: long}", `{"id":%d}`, ""
		switch kind := random.IntN(3); {
		case kind == 0 && shown > 0: // unless a row shows otherwise, a string column takes text as it is
			settings, value, quote = "mode: upsert, key: id, schema: {id: string}", `{"id":"%d"}`, `"`
		case kind == 1 && wire.IsText([]byte(s.spell(id))):
			settings, value = "mode: debezium, schema: {id: long}", `{"op":"c","after":{"id":%d}}`
		}
		k := newTable(t, tableWith(t, registry, settings), keyed(plainJSON, fmt.Sprintf(value, 7)))
		row, batch := keyed(s.spell(other), fmt.Sprintf(value, other)), []*record.Record{keyed(s.spell(id), null)}
		switch shown {
		case 1: // before a restart
			k.format.History = historyOf(row)
		case 2:
			k.format.History = historyOf(row)
			k.apply(row)
		case 3:
			batch = append(batch, row)
		}
		lines, what := k.apply(batch...), fmt.Sprintf("%s key %q, %s, row %q shown %d", s.name, s.spell(id), settings, row.Key, shown)
		if shown == 0 && lines[0] == "0 no_key" {
			require.True(t, k.rejects[0].Halts, what)
		} else {
			require.Equal(t, fmt.Sprint("delete ", quote, id, quote), lines[0], what)
		}
	}
}

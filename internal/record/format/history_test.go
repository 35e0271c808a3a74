package format

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/record"
)

func TestHistoryShowsThatATopicIsShared(t *testing.T) {
	create := keyed(plainJSON, `{"op":"c","after":{"id":7},"source":{"db":"a","table":"t"}}`)
	k := newTable(t, tableWith(t, nil, "mode: debezium"), create)
	k.format.History = historyOf(create)
	require.Equal(t, []string{"0 no_key"}, k.apply(keyed(null, `{"op":"t","source":{"db":"b","table":"t"}}`)))
	require.True(t, k.rejects[0].Halts)
}

func TestHistoryShowsHowATombstonesDecimalIsWritten(t *testing.T) {
	c, row := keyedBy(t, "json with schemas", decimalColumn("id", 10, 0)), fields{"id": []byte{0xd7, 0x6d, 0xf8}, "name": "a"}
	create := c.event("c", nil, row)
	k := newTable(t, c.config("mode: debezium"), create)
	k.format.History = historyOf(create)
	require.Equal(t, []string{`delete "-2658824"`}, k.apply(keyed(`{"id":"1234"}`, null)))
}

func TestAColumnsDefaultInADeleteIsNoKey(t *testing.T) {
	c := keyedBy(t, "json with schemas", idColumn) // the default of name is "none"
	k := newTable(t, c.config("mode: debezium, key: name"), c.event("c", nil, bike(1, "none")))
	require.Equal(t, []string{`delete "a"`, "0 no_key"}, k.apply(c.event("d", bike(2, "none"), nil), c.event("d", bike(3, "a"), nil)))
	require.True(t, k.rejects[0].Halts)

	flat := func(id int, name string) *record.Record {
		return keyed(c.keyOf(bike(id, nil)), c.encode("Value", c.columns, bike(id, name)), "__op", "d")
	}
	k = newTable(t, c.config("mode: upsert, key: name"), valued(`{"id":1,"name":"none"}`))
	require.Equal(t, []string{`delete "a"`, "0 no_key"}, k.apply(flat(2, "none"), flat(3, "a")))
}

func TestASourceWithoutFullReplicaIdentityShows(t *testing.T) {
	event := func(connector, table, before string) *record.Record {
		source := `{"connector":"` + connector + `","schema":"public","table":"` + table + `"}`
		return keyed(plainJSON, `{"op":"u","before":`+before+`,"after":{"id":7},"source":`+source+`}`)
	}
	f, err := New(tableWith(t, nil, "mode: debezium"))
	require.NoError(t, err)
	tables, err := f.WithoutOldRows(t.Context(), []*record.Record{
		event("postgresql", "a", "null"), event("postgresql", "b", plainJSON), event("mysql", "c", "null"),
		event("postgresql", "D", "null"),
		event("postgresql", "D", "null"), event("postgresql", "mended", "null"), event("postgresql", "mended", plainJSON),
	})
	require.NoError(t, err)
	require.Equal(t, [][2]string{{"public", "D"}, {"public", "a"}}, tables)
}

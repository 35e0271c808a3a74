package format

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"ingest/internal/record"
	"ingest/internal/record/decode"
)

var microsID = sourceColumn{"id", `"type":"int64","name":"io.debezium.time.MicroTimestamp"`, `{"type":"long","connect.name":"io.debezium.time.MicroTimestamp"}`, `{}`}

func decimalColumn(name string, precision, scale int) sourceColumn {
	return sourceColumn{
		name, fmt.Sprintf(`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"%d","connect.decimal.precision":"%d"}`, scale, precision),
		fmt.Sprintf(`{"type":"bytes","logicalType":"decimal","scale":%d,"precision":%d}`, scale, precision), `{}`,
	}
}

// keyedBy gives a connector for a table with that key column, and a name.
func keyedBy(t *testing.T, converter string, id sourceColumn) *connector {
	return &connector{t, converter, seeded(t), map[string]int{}, []sourceColumn{id}, []sourceColumn{id, nameColumn}}
}

func TestADeleteNamesItsRowAsItWasStored(t *testing.T) {
	const bare, described = "json", "json with schemas"
	decimalID, bytesID := decimalColumn("id", 10, 0), sourceColumn{"id", `"type":"bytes"`, `"bytes"`, `{}`}
	for _, test := range []struct {
		keys, values, settings string
		column                 sourceColumn
		id                     any
		stored                 string
		unclear                bool // a tombstone, before any row has been read
	}{
		{described, bare, "", decimalID, []byte{4, 226}, `"BOI="`, true},
		{described, bare, ", key: id", decimalID, []byte{4, 226}, `"BOI="`, true},
		{described, described, ", schema: {id: string}", decimalID, []byte{4, 226}, `"1250"`, true},
		{described, bare, "", microsID, 1700000000000000, "1700000000000000", false},
		{bare, described, "", decimalID, []byte{0xd7, 0x6d, 0xf8}, `"-2658824"`, true}, // "1234" in base64
		{"avro", "avro", ", schema: {id: string}", bytesID, []byte("abc"), `"abc"`, false},
		{"avro", "avro", ", schema: {id: binary}", sourceColumn{"id", "", `"string"`, ""}, "abcd", `"YWJjZA=="`, false},
		{"avro", "avro", ", schema: {id: long}", microsID, 1700000000000000, "1700000000000000", false},
	} {
		t.Run(test.keys+" "+test.values+test.settings, func(t *testing.T) {
			c, row := keyedBy(t, test.values, test.column), fields{"id": test.id, "name": "a"}
			records := []*record.Record{c.event("c", nil, row), c.event("d", row, nil), keyed(null, null)}
			c.converter = test.keys
			for _, r := range records {
				r.Key = []byte(c.keyOf(row))
			}
			k, deleted := newTable(t, c.config("mode: debezium"+test.settings), records[0]), "delete "+test.stored
			if lines := k.apply(records[2]); test.unclear {
				require.Equal(t, []string{"0 no_key"}, lines)
				require.Contains(t, k.rejects[0].Message, "same converter settings")
			} else {
				require.Equal(t, []string{deleted}, lines)
			}
			require.Equal(t, []string{deleted, test.stored + ` "a"`, deleted, deleted}, k.apply(records[2], records[0], records[1], records[2]))
			require.Equal(t, []string{deleted}, k.apply(records[2]))
		})
	}
}

func TestATombstoneThatCannotBeReadLeavesItToItsDelete(t *testing.T) {
	c, row := keyedBy(t, "avro", decimalColumn("id", 10, 0)), fields{"id": []byte{0xd7, 0x6d, 0xf8}, "name": "a"}
	k := newTable(t, c.config("mode: debezium"), c.event("c", nil, row))
	event, tombstone := c.event("d", row, nil), keyed(`{"id":"1234"}`, null)
	event.Key = tombstone.Key
	require.Equal(t, []string{`delete "-2658824"`, "0 no_key", "2 left out"}, k.apply(tombstone, event, tombstone))
}

func TestADeleteWithStandInsForTheKey(t *testing.T) {
	eachConverter(t, func(t *testing.T, c *connector) {
		c.columns = append(c.columns, sourceColumn{"n", idColumn.connect, idColumn.avro, idColumn.jsonSchema})
		event := func(n int, name any) *record.Record { return c.event("d", fields{"id": 2, "n": n, "name": name}, nil) }
		k := newTable(t, c.config("mode: debezium, key: n"), c.event("c", nil, fields{"id": 1, "n": 0, "name": "a"}))
		require.Equal(t, []string{"delete 0", "delete 5", "0 no_key", "1 no_key", "2 no_key"},
			k.apply(event(0, nil), event(0, ""), event(0, "1970-01-01T00:00:00Z"), event(0, "a"), event(5, nil)))
		require.Contains(t, k.rejects[0].Message, "REPLICA IDENTITY FULL")
	})
}

func TestATruncateOfOneRoutedTableHalts(t *testing.T) {
	create := keyed(`{"id":7,"`+"__dbz__physicalTableIdentifier"+`":"pg.public.a"}`, `{"op":"c","after":{"id":7}}`)
	k := newTable(t, tableWith(t, nil, "mode: debezium"), create)
	require.Equal(t, []string{`7 "pg.public.a"`, "1 no_key"}, k.apply(create, keyed(null, `{"op":"t","source":{"table":"b"}}`)))
	require.True(t, k.rejects[0].Halts)
}

func TestAnUnchangedValueOfARenamedColumnIsReported(t *testing.T) {
	eachConverter(t, func(t *testing.T, c *connector) {
		k := newTable(t, c.config("mode: debezium"), c.event("r", nil, bike(1, "large")))
		ignored := func(row fields) []string {
			k.apply(c.event("u", nil, row))
			result, err := k.decode(c.event("u", nil, row))
			require.NoError(t, err)
			require.Len(t, result.Ignored, result.Unknown)
			return result.Ignored
		}
		require.Empty(t, ignored(bike(1, placeholder)))
		c.columns = []sourceColumn{idColumn, textColumn("title")}
		for range 2 { // before and after the table has the column
			require.Contains(t, fmt.Sprint(ignored(fields{"id": 1, "title": placeholder})), "unchanged value of title")
			require.Empty(t, ignored(fields{"id": 2, "title": "b"}))
		}
		c.columns = append(c.columns, nameColumn)
		require.Empty(t, ignored(fields{"id": 1, "name": "a", "title": placeholder}), "a column that was just added")
	})
}

func TestTheRemedyForAScaleThatGrew(t *testing.T) {
	c, row := keyedBy(t, "json with schemas", idColumn), fields{"id": 1, "price": []byte{4, 227}}
	c.columns[1] = decimalColumn("price", 10, 2)
	k := newTable(t, c.config("mode: debezium"), c.event("r", nil, row))
	c.columns[1] = decimalColumn("price", 14, 4)
	require.Equal(t, []string{"0 precision_loss"}, k.apply(c.event("u", nil, row)))
	require.Contains(t, k.rejects[0].Message, "rename the column")

	columns := k.schema.Fields()
	columns[1].Name = "old_price"
	k.opts.Past = []*iceberg.Schema{k.schema}
	renamed := iceberg.NewSchemaWithIdentifiers(1, k.schema.IdentifierFieldIDs, columns...)
	k.schema, _ = decode.Extend(renamed, renamed.HighestFieldID(), c.config("schema: {price: 'decimal(14,4)'}").Schema)
	require.Equal(t, []string{`1 null "0.1251"`}, k.apply(c.event("u", nil, row)))
}

func TestADropInsideText(t *testing.T) {
	event := keyed(plainJSON, `{"op":"c","after":{"id":7,"detail":"{\"email\":\"a\"}"}}`)
	k := newTable(t, tableWith(t, nil, "mode: debezium, drop: detail.email"), event)
	require.Equal(t, []string{`7 "{}"`}, k.apply(event))
}

func TestAKafkaKeyWithoutANameMakesNoColumn(t *testing.T) {
	first := keyed("u1", `{"n":1,"event_id":"e1"}`)
	for _, mode := range []string{"dedup", "upsert"} {
		_, err := tryTable(t, tableWith(t, nil, "key: eventid, mode: "+mode), first)
		requireHalt(t, err, `no key column "eventid", and the nearest is "event_id"`)
	}
	k := newTable(t, tableWith(t, nil, "mode: dedup, key: event_id"), first)
	require.Equal(t, []string{`1 "e1"`, "1 no_key"}, k.apply(first, keyed("u1", `{"n":2}`)))
	require.Contains(t, k.rejects[0].Message, "_kafka_key")
}

func TestAKeysFieldIsNotTakenForANestedNamesake(t *testing.T) {
	row := keyed(plainJSON, `{"id":7,"customer":{"id":3}}`)
	k := newTable(t, tableWith(t, nil, "mode: upsert, key: customer.id"), row)
	require.Equal(t, []string{"delete 3", "0 no_key", "1 no_key"}, k.apply(keyed(plainJSON, null), keyed(plainJSON, plainJSON), keyed(`{"customer.id":3}`, null)))
	_, err := tryTable(t, tableWith(t, nil, "mode: upsert, key: custmer.id"), row)
	requireHalt(t, err, `no key column "custmer.id"`)
}

func TestConnectsTombstoneWithTheKafkaKeyAsTheKey(t *testing.T) {
	k := newTable(t, tableWith(t, nil, "mode: upsert, key: _kafka_key"), keyed("a", `{"n":1}`))
	require.Equal(t, []string{`delete "YQ=="`}, k.apply(keyed("a", connectTombstone)))
}

func TestAWrongFormatIsReportedBeforeAMissingKey(t *testing.T) {
	_, err := tryTable(t, tableWith(t, seeded(t), "mode: upsert, key: id"), keyed("7", null), keyed("7", framedAvro))
	requireHalt(t, err, "set `format: avro`")
	_, err = tryTable(t, tableWith(t, seeded(t), "mode: upsert, key: id"), valued(framedAvro), valued(`{"n":1}`))
	requireHalt(t, err, `no key column "id"`)
}

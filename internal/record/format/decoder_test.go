package format

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/record"
	"ingest/internal/record/decode"
)

func TestAnOutageWhileKeysAreReadRejectsNothing(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		settings string
		record   *record.Record
	}{
		"a tombstone":                {"mode: upsert, key: id", keyed(framedAvro, null)},
		"a value that lacks its key": {"mode: dedup, key: id", keyed(framedAvro, `{}`)},
		"a key as text":              {"mode: upsert, key: _kafka_key, key_format: avro", keyed(framedAvro, plainJSON)},
		"a change event":             {"mode: debezium, key: id", keyed(framedAvro, `{"op":"d","before":null}`)},
	} {
		t.Run(name, func(t *testing.T) {
			k := newTable(t, tableWith(t, seeded(t), c.settings+", schema: {id: long}"))
			d, err := k.format.NewDecoder(k.schema, k.opts)
			require.NoError(t, err)
			result, err := d.Decode(cancelled, []*record.Record{c.record})
			require.ErrorIs(t, err, context.Canceled)
			require.Zero(t, result)

			result, err = d.Decode(t.Context(), []*record.Record{c.record})
			require.NoError(t, err)
			require.Equal(t, 1, result.Len(), result.Rejects)
		})
	}
}

func TestAHistoryThatFailsIsReadAgain(t *testing.T) {
	k := newTable(t, tableWith(t, nil, "mode: upsert, key: id"), valued(plainJSON))
	down := errors.New("down")
	k.format.History = func(context.Context, string) ([]*record.Record, error) { return nil, down }
	_, err := k.decode(keyed("1234", null))
	require.ErrorIs(t, err, down)
	k.format.History = historyOf(keyed("7", plainJSON))
	require.Equal(t, []string{"delete 1234"}, k.apply(keyed("1234", null)))
}

func TestABadKeyIsNotBlamedOnAFilteredValue(t *testing.T) {
	got := outcomes(t, tableWith(t, nil, "key_format: json, where: {id: 7}"), keyed("pump-1", plainJSON))
	require.Regexp(t, "^wrong_format: the key pump-1 is not JSON", got[0])
}

func TestEachOperationNamesItsRecord(t *testing.T) {
	event := func(body string) *record.Record { return keyed(`{"id":1}`, `{"source":{},`+body+`}`) }
	create := event(`"op":"c","after":{"id":1,"name":"a"}`)
	k := newTable(t, tableWith(t, nil, "mode: debezium, key: name"), create)
	result, err := k.decode(valued("{"), create, event(`"op":"m"`),
		event(`"op":"u","before":{"id":1,"name":"a"},"after":{"id":1,"name":"b"}`), event(`"op":"t"`))
	require.NoError(t, err)
	require.Equal(t, []record.Op{record.Put, record.Delete, record.Put, record.Truncate}, result.Ops)
	require.Equal(t, []int{1, 3, 3, 4}, result.Sources)
	require.Equal(t, []int{2}, result.Filtered)
	require.Equal(t, decode.InvalidJSON.String(), result.Rejects[0].Reason)
}

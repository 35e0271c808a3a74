package stream

import (
	"fmt"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit/tabletest"
)

func TestWhereFindsARareRecordToCreateTheTableFrom(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	settings := []string{"where: {kind: rare}", "evolve: false", "partition_by: [site]", "kafka_columns: []"}
	others, _ := w.records(25_000, `,"kind":"common","noise":1`)
	w.send(others...)
	w.mustCatchUp(settings...)
	require.Nil(t, w.offsets(), "there is nothing to make a table from")

	w.produceWith(3, `,"kind":"rare","site":"north"`)
	require.EqualValues(t, 25_000, w.mustCatchUp(settings...).Filtered)
	require.Equal(t, []string{"id", "zone", "kind", "site"}, w.columns())
	w.assertExact()
}

func TestHaltAtABadRecordAfterFilteredOnes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produceUnwanted(3)
	w.produceWith(2, `,"keep":true`)
	w.send(&kgo.Record{Value: []byte(`{"id":"bad","keep":true}`)})
	after, _ := w.records(3, `,"keep":true`)
	w.send(after...)
	_, err := w.catchUp(w.config("where: {keep: true}", "on_error: halt", "schema: {id: long}"))
	w.assertHalt(err, "offset 5")
	w.assertExact()
}

func TestUnknownFieldsAreCounted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.produce(1)
	w.mustCatchUp()
	w.produceWith(5, `,"colour":"red","pin":1`)
	w.produceWith(2, `,"size":1`)
	progress := w.mustCatchUp("evolve: false", "drop: [pin]")
	require.EqualValues(t, 7, progress.Unknown)
	require.Equal(t, []string{"colour", "size"}, progress.UnknownFields)
	w.assertExact()
}

func TestKeysAndHeadersOfSeveralTopics(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.check(w.broker.CreateTopic("valves", 1, nil))
	records, _ := w.records(2, "")
	records[1].Topic, records[1].Key = "valves", []byte{0xff}
	records[1].Headers = []kgo.RecordHeader{{Key: "a", Value: []byte{1}}, {Key: "a"}}
	w.send(records...)
	w.mustCatchUp("topics: [pumps, valves]", "kafka_columns: [topic, key, headers]")
	var got []string
	for _, row := range tabletest.Rows[map[string]any](w.catalog.Table(tableName)) {
		got = append(got, fmt.Sprintf("%v %v %v", row["_kafka_topic"], row["_kafka_key"], row["_kafka_headers"]))
	}
	require.ElementsMatch(t, []string{"pumps <nil> []", "valves /w== [map[key:a value:AQ==] map[key:a value:<nil>]]"}, got)
}

// Another engine renames zone to area and drops level, and the producer follows suit a little later.
func TestAnotherEnginesRenamesAndDropsAreFollowed(t *testing.T) {
	t.Parallel()
	for _, evolve := range []bool{false, true} {
		t.Run(fmt.Sprint("evolve ", evolve), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1)
			w.produceWith(2, `,"level":1`)
			r := w.start(w.config("kafka_columns: []", fmt.Sprint("evolve: ", evolve)), "a")
			w.awaitNoLag()
			old := w.meta().CurrentSchema()
			fields := slices.Clone(old.Fields()[:2])
			fields[1].Name = "area"
			w.catalog.Table(tableName).Update(table.NewAddSchemaUpdate(iceberg.NewSchema(old.ID+1, fields...)), table.NewSetCurrentSchemaUpdate(-1))
			// The commit of a record with neither field is what meets the change.
			w.send(&kgo.Record{Value: []byte(`{"id":2}`)})
			w.eventually("that commit is over", func() bool { return r.Progress().Rows == 3 })
			w.send(&kgo.Record{Value: []byte(`{"id":3}`)})
			w.awaitNoLag()
			w.send(&kgo.Record{Value: []byte(`{"id":4,"area":"new"}`)}, &kgo.Record{Value: []byte(`{"id":5,"level":"high","zone":"old"}`)})
			w.awaitNoLag()
			r.finish()

			type row struct {
				ID          int
				Area, Level string
			}
			want := []row{{0, "z0", ""}, {1, "z1", ""}, {2, "", ""}, {3, "", ""}, {4, "new", ""}, {5, "old", ""}}
			require.ElementsMatch(t, want, tabletest.Rows[row](w.catalog.Table(tableName)))
		})
	}
}

func TestANameWithADotThatWasDeclaredAsAPathHalts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	const declared = `schema: {cost.usd: "decimal(9,2)"}`
	w.produce(1)
	w.mustCatchUp(declared)
	w.produceWith(1, `,"cost.usd":1.5`)
	_, err := w.catchUp(w.config(declared))
	w.assertHalt(err, `'"cost.usd"'`, "remove the declaration")
	w.mustCatchUp()
	w.assertExact()
}

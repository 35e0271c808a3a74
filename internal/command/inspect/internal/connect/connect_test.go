package connect

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
	"ingest/internal/kafka/source"
	"ingest/internal/testkit"
	"ingest/internal/testkit/kafkatest"
)

const (
	group = "connect-orders"
	// eventSchema is the part of the sink's that is read here.
	eventSchema = `{"type":"record","name":"Event","fields":[{"name":"type","type":"int"},{"name":"group_id","type":"string"},
		{"name":"payload","type":{"type":"record","name":"DataWritten","fields":[
			{"name":"table_reference","type":{"type":"record","name":"Ref","fields":[{"name":"namespace","type":{"type":"array","items":"string"}},{"name":"name","type":"string"}]}},
			{"name":"data_files","type":["null",{"type":"array","items":{"type":"record","name":"File","fields":[{"name":"record_count","type":"long"}]}}]}]}}]}`
)

// written is the event for one file of five rows.
func written(group, table string) []byte {
	head := append(binary.BigEndian.AppendUint16([]byte{0xC2, 0x01}, uint16(len(eventSchema))), eventSchema...)
	return testkit.Must(testkit.Must(avro.Parse(eventSchema)).AppendEncode(head, map[string]any{"type": dataWritten, "group_id": group, "payload": map[string]any{
		"table_reference": map[string]any{"namespace": []any{"shop"}, "name": table},
		"data_files":      []any{map[string]any{"record_count": 5}},
	}}))
}

// tableBy has one snapshot, in which a group's sink has noted its offsets in the control topic.
func tableBy(group, offsets string) table.Metadata {
	summary := map[string]string{"operation": "append"}
	if group != "" {
		summary[summaryPrefix+defaultControlTopic+"."+group] = offsets
	}
	return testkit.Must(table.ParseMetadataString(fmt.Sprintf(`{"format-version":2,"table-uuid":%q,"location":"/t","last-sequence-number":1,"last-updated-ms":1,
		"last-column-id":1,"current-schema-id":0,"schemas":[{"type":"struct","schema-id":0,"fields":[{"id":1,"name":"id","type":"long","required":false}]}],
		"default-spec-id":0,"partition-specs":[{"spec-id":0,"fields":[]}],"last-partition-id":999,"default-sort-order-id":0,"sort-orders":[{"order-id":0,"fields":[]}],
		"current-snapshot-id":1,"snapshots":[{"snapshot-id":1,"sequence-number":1,"timestamp-ms":1,"manifest-list":"/t/m","summary":%s}]}`,
		uuid.NewString(), testkit.Must(json.Marshal(summary)))))
}

func TestCommitted(t *testing.T) {
	ours := written(group, "orders")
	for title, c := range map[string]struct {
		meta                 table.Metadata
		second               []byte // the event after one of ours
		expired, coordinated int64
		open                 bool
		refusal              string
	}{
		"all committed":               {meta: tableBy(group, `{"0":2}`), second: ours},
		"uncommitted files":           {meta: tableBy(group, `{"0":1}`), second: ours, refusal: "1 uncommitted files with 5 rows"},
		"never committed":             {meta: tableBy("", ""), second: ours, refusal: "2 uncommitted files with 10 rows"},
		"another table's files":       {meta: tableBy(group, `{"0":1}`), second: written(group, "refunds")},
		"another sink's files":        {meta: tableBy(group, `{"0":1}`), second: written("connect-other", "orders")},
		"not an event":                {meta: tableBy(group, `{"0":1}`), second: []byte("x"), refusal: "offset 1 cannot be read"},
		"open transaction":            {meta: tableBy(group, `{"0":2}`), second: ours, open: true, refusal: "open transaction"},
		"expired, in the table":       {meta: tableBy(group, `{"0":2}`), second: ours, expired: 2},
		"expired, passed":             {meta: tableBy("", ""), second: ours, expired: 2, coordinated: 2},
		"expired, not passed":         {meta: tableBy(group, `{"0":1}`), second: ours, expired: 2, refusal: "no longer has partition 0 from offset 1"},
		"expired, with no offset":     {meta: tableBy("", ""), second: ours, expired: 2, refusal: "has lost the events before offset 2"},
		"expired, partition unlisted": {meta: tableBy(group, `{}`), second: ours, expired: 2, refusal: "has lost the events before offset 2"},
		"wrong group":                 {meta: tableBy("connect-other", `{"0":2}`), second: ours, coordinated: 2, refusal: "control-iceberg.connect-other"},
	} {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			broker := kafkatest.New(t, kfake.SeedTopics(1, defaultControlTopic))
			broker.Send(defaultControlTopic, string(ours), string(c.second))
			at := func(offset int64) (offsets kadm.Offsets) {
				offsets.AddOffset(defaultControlTopic, 0, offset, -1)
				return offsets
			}
			if c.coordinated > 0 {
				require.NoError(t, broker.Admin.CommitAllOffsets(ctx, group+coordinatorSuffix, at(c.coordinated)))
			}
			if c.expired > 0 {
				testkit.Must(broker.Admin.DeleteRecords(ctx, at(c.expired)))
			}
			if c.open {
				task := broker.NewClient(kgo.TransactionalID("task"), kgo.DefaultProduceTopic(defaultControlTopic))
				require.NoError(t, task.BeginTransaction())
				require.NoError(t, task.ProduceSync(ctx, kgo.SliceRecord(ours)).FirstErr())
			}

			kafka := testkit.Must(source.Connect(config.Kafka{Brokers: broker.ListenAddrs(), Group: "ingest", SessionTimeout: 10 * time.Second}))
			defer kafka.Close()
			_, err := Handover{Kafka: kafka, Group: group, Table: "shop.orders", Meta: c.meta}.Committed(ctx)
			if c.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.refusal)
			}
		})
	}
}

// No input panics, and files are counted only for the group that an event names.
func FuzzEvent(f *testing.F) {
	f.Add(written(group, "orders"))
	f.Add(written("connect-other", "orders"))
	f.Add([]byte("\xc2\x01\x00\x05\"int\"\x02"))
	f.Fuzz(func(t *testing.T, value []byte) {
		e, err := schemas{}.decode(value)
		if err != nil {
			return
		}
		if files, _ := e.filesFor(group, "shop.orders", uuid.Nil); files > 0 {
			require.Contains(t, string(value), group)
		}
	})
}

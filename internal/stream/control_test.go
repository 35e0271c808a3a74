package stream

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
)

func TestControlTopicHoldsNoTextOfRecords(t *testing.T) {
	t.Parallel()
	const secret = "ann@example.com"
	w := newWorld(t, 3)
	w.produce(3)
	peers := w.group()
	w.produceWith(3, `,"email":"`+secret+`"`) // for the files' bounds
	for partition := range w.partitions {
		w.send(&kgo.Record{Partition: partition, Value: []byte(secret)})
		w.bad = append(w.bad, secret)
	}
	w.awaitNoLag()
	w.assertExact()
	require.Zero(t, peers[1].Progress().Snapshots+peers[2].Progress().Snapshots, "the senders' batches went through the topic")

	var unread int64
	for _, end := range testkit.Must(w.broker.Admin.ListEndOffsets(t.Context(), "control"))["control"] {
		unread += end.Offset
	}
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	for reader := w.client(kgo.ConsumeTopics("control")); unread > 0; {
		fetches := reader.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			require.False(t, bytes.Contains(r.Value, []byte(secret)))
			unread--
		}
	}
}

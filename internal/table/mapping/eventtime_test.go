package mapping

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/config"
	"ingest/internal/record"
)

func TestAComputedColumnIsTheEventTimeAndAPartitionSource(t *testing.T) {
	cfg, err := config.Parse("", []byte("kafka: {brokers: [x:1]}\n"+
		"tables: [{name: a.b, topics: [t], columns: {seen: epoch_ms(ts)}, event_time: seen, partition_by: [day(seen)]}]"), os.LookupEnv)
	require.NoError(t, err)
	f, err := NewFormat(cfg.Tables[0], nil)
	require.NoError(t, err)
	for _, value := range []string{`{"ts":86400000}`, `{"id":1,"ts":null}`} {
		def, err := Define(t.Context(), cfg.Tables[0], f, []*record.Record{{Value: []byte(value)}})
		require.NoError(t, err)
		field, _ := def.Schema.FindFieldByName("seen")
		require.True(t, isTime(field.Type), value)
	}
}

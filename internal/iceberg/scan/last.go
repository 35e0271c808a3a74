package scan

import (
	"context"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/checkpoint"
)

// lookBack is how many offsets before a partition's position LastRows searches.
const lookBack = 1000

// LastRow is the row with the highest offset in one Kafka partition.
type LastRow struct {
	Offset    int64
	Timestamp time.Time
	// Ties counts the partition's rows with that timestamp, this one included.
	Ties int64
	// MoreTies says that those rows reach back as far as LastRows searches, so there may be more.
	MoreTies bool
}

// LastRows returns, for each partition of a topic, the table's last row before the
// position in at. It goes by the four default Kafka metadata columns, and finds nothing
// if one is missing. A partition with no row in its last lookBack offsets is left out.
func LastRows(ctx context.Context, meta table.Metadata, fs table.FSysF, topic string, at checkpoint.Topic) (map[int32]LastRow, error) {
	const topicColumn, partitionColumn, offsetColumn, timeColumn = "_kafka_topic", "_kafka_partition", "_kafka_offset", "_kafka_timestamp"
	types := iceberg.PrimitiveTypes
	var names []string
	for name, want := range map[string]iceberg.Type{
		topicColumn: types.String, partitionColumn: types.Int32, offsetColumn: types.Int64, timeColumn: types.TimestampTz,
	} {
		if have, ok := meta.CurrentSchema().FindFieldByName(name); !ok || !have.Type.Equals(want) {
			return nil, nil
		}
		names = append(names, name)
	}
	var near iceberg.BooleanExpression = iceberg.AlwaysFalse{}
	for partition, p := range at.Positions {
		near = iceberg.NewOr(near, iceberg.NewAnd(iceberg.EqualTo(iceberg.Reference(partitionColumn), partition),
			iceberg.GreaterThanEqual(iceberg.Reference(offsetColumn), p.Next-lookBack),
			iceberg.LessThan(iceberg.Reference(offsetColumn), p.Next)))
	}
	type moment struct {
		partition int32
		micros    int64
	}
	last, ties, edge := map[int32]LastRow{}, map[moment]int64{}, map[int32]time.Time{}
	err := Columns(ctx, meta, fs, near, names, func(rows arrow.RecordBatch) error {
		column := func(name string) arrow.Array { return rows.Column(rows.Schema().FieldIndices(name)[0]) }
		topics, partitions := column(topicColumn).(array.StringLike), column(partitionColumn).(*array.Int32)
		offsets, times := column(offsetColumn).(*array.Int64), column(timeColumn).(*array.Timestamp)
		for i := range int(rows.NumRows()) {
			p, row := partitions.Value(i), LastRow{Offset: offsets.Value(i), Timestamp: time.UnixMicro(int64(times.Value(i)))}
			if slices.ContainsFunc(rows.Columns(), func(c arrow.Array) bool { return c.IsNull(i) }) ||
				topics.Value(i) != topic || row.Offset >= at.Next(p) || row.Offset < at.Next(p)-lookBack {
				continue
			}
			ties[moment{p, row.Timestamp.UnixMicro()}]++
			if row.Offset > 0 && row.Offset == at.Next(p)-lookBack {
				edge[p] = row.Timestamp
			}
			// An earlier topic of the same name may have left a row at the same offset.
			if was, found := last[p]; !found || row.Offset > was.Offset || row.Offset == was.Offset && row.Timestamp.After(was.Timestamp) {
				last[p] = row
			}
		}
		return nil
	})
	for p, row := range last {
		row.Ties, row.MoreTies = ties[moment{p, row.Timestamp.UnixMicro()}], edge[p].Equal(row.Timestamp)
		last[p] = row
	}
	return last, err
}

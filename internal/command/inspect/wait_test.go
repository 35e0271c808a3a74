package inspect

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
)

// atEachLine is a log that calls the function for each line.
type atEachLine func()

func (do atEachLine) Write(line []byte) (int, error) {
	do()
	return len(line), nil
}

// wait calls meanwhile when the first attempt has failed, which Wait logs. If that is nil, it gives up instead.
func (f *fixture) wait(through time.Time, meanwhile func()) (Complete, error) {
	ctx, giveUp := context.WithTimeout(f.t.Context(), testkit.Patience)
	defer giveUp()
	if meanwhile == nil {
		meanwhile = giveUp
	}
	return Wait(ctx, f.Services, f.cfg, through, slog.New(slog.NewTextHandler(atEachLine(meanwhile), nil)))
}

func TestWaitEndsByTheWatermarkOrByCatchingUp(t *testing.T) {
	f := filled(t)
	for through, by := range map[time.Time]string{minute(1): "watermark", minute(2): "caught_up", minute(30): "caught_up"} {
		got, err := f.wait(through, nil)
		require.NoError(t, err)
		require.Equal(t, Complete{Table: name, SnapshotID: f.table.SnapshotID(), Watermark: minute(2), By: by}, got)
	}

	f.send(0, `{"id":4}`)
	got, err := f.wait(minute(30), func() { require.NoError(t, f.run()) })
	require.NoError(t, err)
	require.Equal(t, []any{f.table.SnapshotID(), "caught_up"}, []any{got.SnapshotID, got.By})
	require.Equal(t, []int64{0, 1, 2, 3, 4}, f.table.IDs())
}

func TestWaitSaysWhatIsLacking(t *testing.T) {
	f := filled(t)
	lacks := func(through time.Time, want string) {
		t.Helper()
		_, err := f.wait(through, nil)
		require.EqualError(t, err, want)
	}
	behind := fmt.Sprintf("the watermark is at %s, and ", minute(2).Format(time.RFC3339))
	lacks(minute(600), behind+"the clock has not passed "+minute(600).Format(time.RFC3339))
	f.send(0, `{"id":4}`)
	lacks(minute(30), behind+`the table has topic "orders" partition 0 up to offset 3 of 4`)
	f.openTransaction()
	lacks(minute(30), behind+`an open transaction holds topic "orders" partition 1 at offset 1`)

	// The watermark stays where it is, but no longer proves anything.
	testkit.Must(f.move(Target{Offset: at(0), Partition: new(int32(0))}, true))
	lacks(minute(1), `the watermark is ahead of records of topic "orders" that are still to be read, and `+
		`an open transaction holds topic "orders" partition 1 at offset 1`)

	f.cfg.Tables[0].Name = "shop.other"
	lacks(minute(1), "table shop.other has no snapshot yet")
}

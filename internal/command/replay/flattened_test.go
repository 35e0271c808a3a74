package replay

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAnUpsertLetterWithAValueThatALaterRecordLeavesUnchanged(t *testing.T) {
	flat := func(note, blob string) *kgo.Record {
		r := put(1, note)
		r.Value = fmt.Appendf(nil, `%s,"blob":%q}`, r.Value[:len(r.Value)-1], blob)
		return r
	}
	r := newFixture(t)
	r.columns = allColumns
	r.produce(flat("old", "x"), flat("a!", "y"), flat("later", unavailable))
	r.ingest(upsert + strict)
	require.Equal(t, "values_needed=1", summary(r.replay(upsert+lenient)))
}

package committer

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
)

// deleteFile has another engine delete the oldest data file.
func (r *rig) deleteFile() {
	var oldest iceberg.ManifestEntry
	for _, entry := range r.entries() {
		if oldest == nil || entry.SequenceNum() < oldest.SequenceNum() {
			oldest = entry
		}
	}
	r.foreign(change{operation: table.OpDelete, remove: []iceberg.DataFile{oldest.DataFile()}}, nil)
}

func (r *rig) deleteMetadataLog() {
	for entry := range r.meta().PreviousFiles() {
		require.NoError(r, os.Remove(strings.TrimPrefix(entry.MetadataFile, "file://")))
	}
}

func TestRollbackBehindExpiry(t *testing.T) {
	for name, c := range map[string]struct {
		rollBack bool
		outside  func(*rig)
		needsLog bool // to go on
	}{
		"rollback, deletes":     {rollBack: true, outside: func(r *rig) { r.deleteFile(); r.deleteFile() }},
		"rollback, compactions": {rollBack: true, outside: func(r *rig) { r.compact(10); r.compact(10) }},
		"deletes":               {outside: func(r *rig) { r.deleteFile(); r.deleteFile() }},
		"compactions":           {outside: func(r *rig) { r.compact(20); r.compact(20) }},
		"rewritten and deleted": {outside: func(r *rig) { r.compact(15); r.compact(12) }, needsLog: true},
	} {
		for _, log := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", metadata log ", log), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, catalog.Definition{Properties: map[string]string{table.MetadataCompressionKey: "gzip"}})
				r.append(0, 1)
				r.append(1, 2)
				at10 := r.append(2, 10)
				r.append(10, 20)
				running, buffered := r.committer(), r.batch(20, 30)
				if c.rollBack {
					r.update(setMain(at10))
				}
				c.outside(r)
				if r.expire(); !log {
					r.deleteMetadataLog()
				}
				err := running.Append(r.Context(), buffered)
				if !c.rollBack && (log || !c.needsLog) {
					require.NoError(r, err)
					return
				}
				require.ErrorIs(r, err, ErrUnsettled)
				if log {
					r.halts(err, "rolled back")
					require.ErrorContains(r, err, "--topic orders --partition 0 --to 10 ")
				}
				require.NoError(r, r.move(topic, 10))
				r.append(10, 30)
			})
		}
	}
}

func TestExpiredCommitOfTheConnectSinkHalts(t *testing.T) {
	r := newRig(t, catalog.Definition{})
	r.append(0, 10)
	r.foreign(change{operation: table.OpAppend, add: r.files(5, 10), notes: map[string]string{keyConnect + "control.sink": "{}"}}, nil)
	r.foreign(change{operation: table.OpReplace}, nil)
	r.expire()
	r.halts(r.committer().Append(r.Context(), r.batch(10, 20)), "Kafka Connect sink")
	require.NoError(r, r.move(topic, 10))
	r.append(10, 20)
}

package sweep

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/tableprop"
	"ingest/internal/testkit"
)

func TestWhatMayBeAnotherCatalogsCommitStays(t *testing.T) {
	for _, logLength := range []string{"1", "2", "100"} {
		for _, shift := range []time.Duration{0, time.Minute} {
			t.Run(fmt.Sprint(logLength, " ", shift), func(t *testing.T) {
				t.Parallel()
				r := newFixture(t)
				r.SetProperty(table.MetadataPreviousVersionsMaxKey, logLength)
				shared := r.put(r.own("data/"), "rows")
				manifest, list := r.commit(shared)
				parent := strings.TrimPrefix(r.current(), "file://")
				moved := asAnotherEngine(t, r.failCommit(), shift)
				needed := append(testkit.Must(filepath.Glob(r.dir+"/data/*")), manifest, list, parent, moved)

				// The ancestry gets shorter, until it no longer reaches the parent.
				for range 5 {
					r.write(1)
					r.ExpireSnapshots()
					r.after(0)
					r.after(grace)
					for _, file := range needed {
						require.FileExists(t, file)
					}
					require.Len(t, testkit.Must(filepath.Glob(r.dir+"/data/*")), 3, "other files go")
				}
				require.Equal(t, []string{"file://" + moved}, r.after(0).Ambiguous)

				require.NoError(t, os.WriteFile(moved+abandonedSuffix, []byte("x"), 0o666))
				r.swept()
				require.NoFileExists(t, moved)
				require.Len(t, testkit.Must(filepath.Glob(r.dir+"/data/*")), 1)
			})
		}
	}
}

// restTable stands for a REST catalog, where only a property says whose commit a metadata file is.
type restTable struct{ *catalog.Table }

func (restTable) OwnsMetadata(name string) bool { return ice.StampOf(name) == ice.StampFor("here") }

func TestOwnLostRacesGoOnARESTCatalog(t *testing.T) {
	r := newFixture(t)
	commitFor := func(entry string) { r.SetProperty(tableprop.LastCommitKey, ice.StampFor(entry).UUID()) }
	commitFor("here")
	parent := r.current()
	lose := func(commit func()) string {
		commit()
		defer point(filepath.Dir(filepath.Dir(r.dir)), parent)
		return asAnotherEngine(t, strings.TrimPrefix(r.current(), "file://"), 0)
	}
	own := lose(func() { commitFor("here") })
	otherCatalog, otherEngine := lose(func() { commitFor("there") }), lose(func() { r.write(1) })
	commitFor("here")

	for _, wait := range []time.Duration{0, grace} {
		result := testkit.Must(Run(t.Context(), Config{Table: restTable{r.Table.Table}, Grace: grace, Now: func() time.Time { return r.now.Add(wait) }}))
		require.ElementsMatch(t, []string{"file://" + otherCatalog, "file://" + otherEngine}, result.Ambiguous)
		require.Contains(t, strings.Join(result.Notes(), " "), otherEngine+abandonedSuffix)
	}
	require.NoFileExists(t, own)
	require.FileExists(t, otherCatalog)
	require.FileExists(t, otherEngine)
}

func TestAnAncestorThatOutlivesItsSuccessorsGoes(t *testing.T) {
	r := newFixture(t)
	r.SetProperty(table.MetadataPreviousVersionsMaxKey, "1")
	var versions []string
	for range 6 {
		r.write(1)
		versions = append(versions, strings.TrimPrefix(r.current(), "file://"))
	}
	r.after(0)
	for _, file := range versions[1:3] { // as a run that was killed leaves them
		require.NoError(t, os.Remove(file))
	}
	result := testkit.Must(Run(t.Context(), Config{Table: restTable{r.Table.Table}, Grace: grace, Now: func() time.Time { return r.now.Add(grace) }}))
	require.Empty(t, result.Ambiguous)
	require.NoFileExists(t, versions[0])
}

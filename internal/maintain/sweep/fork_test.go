package sweep

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/testkit"
)

// point sets the current metadata file of the one table in an SQLite catalog.
func point(warehouse, location string) {
	db := testkit.Must(sql.Open("sqlite", warehouse+"/catalog.db"))
	defer db.Close()
	testkit.Must(db.Exec("UPDATE iceberg_tables SET metadata_location = $1", location))
}

func (r *fixture) current() string {
	_, location, err := r.Table.Table.LoadVersion(r.Context())
	return testkit.Must(location, err)
}

// register returns the table as a second catalog has it.
func (r *fixture) register() *fixture {
	other := newFixture(r.TB)
	point(filepath.Dir(filepath.Dir(other.dir)), r.current())
	other.dir = r.dir
	return other
}

// write makes commits that each replace the table's one file.
func (r *fixture) write(commits int) {
	for range commits {
		time.Sleep(2 * time.Millisecond) // metadata has its times in milliseconds
		r.commit(r.put(r.own("data/"), "rows"))
	}
}

// failCommit leaves the files of a commit whose swap never happened, and returns its metadata file.
func (r *fixture) failCommit() string {
	before := r.current()
	r.write(1)
	failed := r.current()
	point(filepath.Dir(filepath.Dir(r.dir)), before)
	return failed[len("file://"):]
}

// asAnotherEngine gives a metadata file a name with no stamp, and moves its time.
func asAnotherEngine(t *testing.T, path string, shift time.Duration) string {
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(testkit.Must(os.ReadFile(path)), &fields))
	fields["last-updated-ms"] = fmt.Append(nil, time.Now().Add(shift).UnixMilli())
	renamed := filepath.Dir(path) + "/00009-" + uuid.NewString() + ".metadata.json"
	require.NoError(t, os.WriteFile(renamed, testkit.Must(json.Marshal(fields)), 0o666))
	require.NoError(t, os.Remove(path))
	return renamed
}

func TestAnotherHistoryStopsDeletion(t *testing.T) {
	for _, c := range []struct{ stale, live int }{{0, 1}, {0, 5}, {1, 1}, {5, 1}, {1, 5}, {5, 5}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			stale := newFixture(t)
			stale.SetProperty(table.MetadataPreviousVersionsMaxKey, "2")
			stale.write(4)
			stale.ExpireSnapshots()
			stale.after(0)
			live := stale.register()
			stale.write(c.stale)
			live.write(c.live)

			require.ErrorIs(t, stale.fails("a later history"), ErrRefused)
			require.ErrorContains(t, CheckCurrent(t.Context(), stale.Table.Table), filepath.Base(live.current()))
			require.NoError(t, CheckCurrent(t.Context(), live.Table.Table))
			if c.stale > 0 {
				remedy := regexp.MustCompile(`create the file "file://(.*)"`).FindStringSubmatch(live.fails("a forked history").Error())
				require.NoError(t, os.WriteFile(remedy[1], []byte("x"), 0o666))
				require.ErrorIs(t, stale.fails("a later history"), ErrRefused, "only the stale history was given up")
			}
			live.ExpireSnapshots()
			live.after(0)
			live.after(grace)
			require.Len(t, testkit.Must(filepath.Glob(live.dir+"/data/*")), 1)
			require.Len(t, testkit.Must(filepath.Glob(live.dir+"/metadata/*.metadata.json")), 3)
		})
	}
}

func TestFailedCommitsGo(t *testing.T) {
	r := newFixture(t)
	r.SetProperty(table.MetadataPreviousVersionsMaxKey, "2")
	r.write(1)
	lostRace, overtaken := asAnotherEngine(t, r.failCommit(), 0), r.failCommit()
	require.NoError(t, os.WriteFile(lostRace+abandonedSuffix, []byte("x"), 0o666))
	r.write(8)
	killed := r.failCommit()
	require.NoError(t, CheckCurrent(t.Context(), r.Table.Table))
	r.swept()
	for _, file := range []string{lostRace, overtaken, killed} {
		require.NoFileExists(t, file)
	}
	require.Len(t, testkit.Must(filepath.Glob(r.dir+"/data/*")), 9)
}

func TestOneCommitOfAnotherEngineIsAHistory(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.write(1)
	asAnotherEngine(t, r.failCommit(), time.Hour)
	require.ErrorIs(t, r.fails("a later history"), ErrRefused)
	r.write(1)
	require.ErrorIs(t, r.fails("a later history"), ErrRefused, "no commit of ours raced with it")
}

func TestOnlyTheTablesFilesGo(t *testing.T) {
	r, neighbour := newFixture(t), newFixture(t)
	r.SetProperty(table.MetadataPreviousVersionsMaxKey, "1")
	for _, name := range []string{"README.md", "catalog.db", "data/00000-0-" + uuid.NewString() + "-00001.parquet", neighbour.own("data/")} {
		r.put(name, "another's")
	}
	orphan := r.own("data/")
	r.put(orphan, "")
	require.Equal(t, Result{Marked: 1, Foreign: 4}, r.after(0))

	// Another engine's files come and go between two runs, and one manifest is damaged afterwards.
	var former []string
	for i := range 4 {
		file := r.put(fmt.Sprint("data/spark-", i), "rows")
		manifest, list := r.commit(file)
		former = append(former, manifest, list, file)
		r.ExpireSnapshots()
	}
	r.write(1)
	r.ExpireSnapshots()
	require.NoError(t, os.WriteFile(former[0], []byte("damaged"), 0o666))
	r.after(0)
	require.Equal(t, 5, r.after(grace).Foreign)
	require.NoFileExists(t, r.dir+"/"+orphan)
	for i, file := range former {
		_, err := os.Stat(file)
		require.Equal(t, i == 2, err == nil, "%s: only the damaged manifest's file is left", file)
	}
}

type keptTable struct{ *catalog.Table }

func (keptTable) KeepsFiles(table.Metadata) string { return "it says so" }

func TestACatalogThatKeepsItsFiles(t *testing.T) {
	r := newFixture(t)
	r.put(r.own(""), "")
	r.after(-2 * grace)
	require.Zero(t, testkit.Must(Run(t.Context(), Config{Table: keptTable{r.Table.Table}, Grace: grace})))
}

package sweep

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/tableprop"
	"ingest/internal/retry"
)

// A table that is registered in a second catalog has two histories in one location, and a sweep of either would take
// the other's files for orphans. Such a fork shows as metadata files that have the table's UUID but are not in its
// ancestry.
//
// A failed commit leaves such a file too. It differs from a fork in that nothing is built on it, and in that it was
// meant for this catalog: see failedCommit. A file that could be either is kept, with all that it references: see
// keepAmbiguous.
const (
	// raceWindow is the longest time between a commit that lost a race and the one that won it.
	raceWindow = 10 * time.Minute
	// A user gives up a fork by creating a file with the name of the fork's newest metadata file plus abandonedSuffix.
	abandonedSuffix = ".abandoned"
	// What looks like a fork may be a commit in flight. The table is loaded this many times, with this pause, to let it land.
	inFlightChecks, inFlightPause = 4, 250 * time.Millisecond
)

// strayMetadata is a metadata file that is not in the ancestry.
type strayMetadata struct {
	location   string
	tableUUID  string
	updatedMs  int64
	parent     string // the file that it was made to replace
	parentMs   int64
	used       bool // it has snapshots
	own        bool // ingest made it for this catalog
	superseded bool // it is in the metadata log of another stray file
}

// fork is the error for a location that holds another history of the table.
type fork struct {
	newest string // metadata file
	ahead  bool   // it was written after this catalog's
}

func (f fork) Error() string {
	kind, remedy := "a forked", "if another catalog still writes the table, stop that and drop the table there without purging it"
	if f.ahead {
		kind, remedy = "a later", "if the table has moved to another catalog, use that catalog"
	}
	return fmt.Sprintf("the table's location holds %s history of it that this catalog does not know, up to %q; %s; "+
		"if nothing uses that history, create the file %q with any text in it", kind, f.newest, remedy, f.newest+abandonedSuffix)
}

// CheckCurrent returns an error if the table's location holds a later history
// than its catalog does. A commit to this catalog would then fork the table.
// Other failures are left for Run to report.
func CheckCurrent(ctx context.Context, t Table) error {
	r := &run{Config: Config{Table: t}}
	meta, current, err := r.open(ctx)
	if err == nil && meta != nil {
		err = r.checkHistory(ctx, meta, current)
	}
	if f, ok := errors.AsType[fork](err); ok && f.ahead {
		return f
	}
	return nil
}

// checkHistory refuses a location that holds another table, or another history of this one. It fills r.ancestry,
// r.leftovers and r.ambiguous.
func (r *run) checkHistory(ctx context.Context, meta table.Metadata, current string) error {
	r.ancestry = newAncestry()
	if err := r.ancestry.extend(r.fs, meta, current); err != nil {
		return err
	}
	strays, abandoned, err := r.listStrays(ctx, current)
	if err != nil {
		return err
	}
	for attempt := 1; len(strays) > 0; attempt++ {
		// Files that were committed during the listing are not strays.
		if meta, current, err = r.Table.LoadVersion(ctx); err != nil {
			return err
		}
		if err := r.ancestry.extend(r.fs, meta, current); err != nil {
			return err
		}
		strays = slices.DeleteFunc(strays, func(o strayMetadata) bool { return r.ancestry.has(o.location) })
		if attempt == 1 {
			if err := r.readStrays(ctx, strays); err != nil {
				return err
			}
		}
		newest := r.newestFork(strays, abandoned)
		if newest == nil {
			break
		}
		replacedAt, mayLand := r.ancestry.replacedAt[nameHash(newest.parent)]
		if !mayLand || attempt == inFlightChecks || !retry.Sleep(ctx, inFlightPause) {
			ahead := newest.updatedMs > r.ancestry.newest || mayLand && replacedAt == 0
			return fmt.Errorf("%w: %w", ErrRefused, fork{newest.location, ahead})
		}
	}
	return nil
}

// listStrays also returns the locations of the files that a user has abandoned.
func (r *run) listStrays(ctx context.Context, current string) (strays []strayMetadata, abandoned []string, err error) {
	dirs := []string{r.layout.locate("metadata"), current[:max(strings.LastIndex(current, "/"), 0)]}
	for _, dir := range slices.CompactFunc(dirs, func(a, b string) bool { return canonical(a) == canonical(b) }) {
		err := r.Table.List(ctx, dir, func(f catalog.File) error {
			if location, marker := strings.CutSuffix(f.Location, abandonedSuffix); marker {
				abandoned = append(abandoned, location)
			} else if isMetadata(location) && !r.ancestry.has(location) {
				strays = append(strays, strayMetadata{location: location})
			}
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return strays, abandoned, nil
}

func (r *run) readStrays(ctx context.Context, strays []strayMetadata) error {
	var logged sync.Map
	err := inParallel(ctx, parallelReads, strays, func(o *strayMetadata) error {
		v, err := readVersion(r.fs, o.location)
		if err != nil {
			return err
		}
		o.tableUUID, o.updatedMs, o.used = strings.ToLower(v.TableUUID), v.UpdatedMs, len(v.Snapshots) > 0
		for _, entry := range v.Log {
			o.parent, o.parentMs = entry.MetadataFile, entry.TimestampMs
			logged.Store(nameHash(entry.MetadataFile), true)
		}
		// The loser of a race to create the table leaves a file with another UUID and no snapshots, which is ignored.
		// A new table in the same location looks the same, but is refused from its first snapshot on.
		if o.used && o.tableUUID != "" && o.tableUUID != r.layout.uuid.String() && r.layout.holds(canonical(o.location)) {
			return refuse("%q belongs to another table, with the UUID %q; if that table was dropped, delete the metadata files "+
				"that contain its UUID; if it is in use, move one of the two", o.location, o.tableUUID)
		}
		o.own = r.Table.OwnsMetadata(o.location)
		if commit, _ := v.Properties[tableprop.LastCommitKey].(string); r.Table.OwnsMetadata(commit) && o.parent != "" {
			// Another engine's commit hands the property on unchanged.
			v, err = readVersion(r.fs, o.parent)
			o.own = v.TableUUID != "" && v.Properties[tableprop.LastCommitKey] != commit
		}
		return err
	})
	for i, o := range strays {
		_, strays[i].superseded = logged.Load(nameHash(o.location))
	}
	return err
}

// newestFork returns the newest file of another history, unless there is none or a user has abandoned it. It notes the
// table's stray files in r.leftovers, and those that may or may not be forks in r.ambiguous.
func (r *run) newestFork(strays []strayMetadata, abandoned []string) (newest *strayMetadata) {
	r.leftovers, r.ambiguous = map[uint64]bool{}, map[string]bool{}
	for i, o := range strays {
		if o.tableUUID != r.layout.uuid.String() {
			continue
		}
		tooOld := !r.ancestry.has(o.parent) && o.updatedMs <= r.ancestry.oldest
		r.leftovers[nameHash(o.location)] = tooOld
		switch {
		case r.failedCommit(o):
		case tooOld || r.mayHaveLostRace(o):
			if !o.own && !o.superseded && !slices.Contains(abandoned, o.location) {
				r.ambiguous[o.location] = true
			}
		case newest == nil || o.updatedMs > newest.updatedMs:
			newest = &strays[i]
		}
	}
	if newest != nil && slices.Contains(abandoned, newest.location) {
		return nil
	}
	return newest
}

// failedCommit reports whether o was meant for this catalog and did not land.
// Only ingest's own commits say which catalog entry they were for.
func (r *run) failedCommit(o strayMetadata) bool {
	replacedAt, branchesOff := r.ancestry.replacedAt[nameHash(o.parent)]
	// A process that reaches this catalog by another address has another stamp. Its later commits in the ancestry give
	// it away.
	writer := ice.StampOf(o.location)
	return branchesOff && o.own || replacedAt != 0 && writer != "" && r.ancestry.lastCommit[writer] >= replacedAt
}

// mayHaveLostRace reports whether o has no stamp, and a commit of about the same
// time took its place. The first commit in another catalog can look the same.
func (r *run) mayHaveLostRace(o strayMetadata) bool {
	replacedAt, branchesOff := r.ancestry.replacedAt[nameHash(o.parent)]
	if !branchesOff && o.parentMs <= r.ancestry.oldest {
		replacedAt = r.ancestry.oldest // the parent has just dropped out of the ancestry
	}
	return ice.StampOf(o.location) == "" && max(replacedAt-o.updatedMs, o.updatedMs-replacedAt) <= raceWindow.Milliseconds()
}

// keepAmbiguous makes the ambiguous metadata files reachable, with all that they reference, and returns them.
func (r *run) keepAmbiguous(ctx context.Context, s *survey, old *marks) ([]string, error) {
	if len(r.ambiguous) == 0 {
		return nil, nil
	}
	// If a file is older than the ancestry but has a mark, an earlier run found it dead while it could still be traced.
	err := r.eachUnreachable(s, old, func(c candidate, _ time.Time, marked bool) {
		if marked && r.leftovers[nameHash(c.name)] {
			delete(r.ambiguous, r.layout.locate(c.name))
		}
	})
	if err != nil {
		return nil, err
	}
	ambiguous := slices.Sorted(maps.Keys(r.ambiguous))
	err = r.walkVersions(ctx, s, ambiguous, func(location string) { s.reachable.add(location, false) })
	s.reachable.seal()
	return ambiguous, err
}

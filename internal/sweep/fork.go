package sweep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"ingest/catalog"
	"ingest/internal/retry"
	"ingest/internal/stamp"
)

// A table that is registered in a second catalog has two histories in one
// location, and each takes the other's files for dead. The other history shows
// as metadata files that have the table's UUID and are not in its ancestry.
//
// A commit that failed leaves such a file too. It differs in that nothing is
// built on it, and that it was meant for this catalog: see failedCommit.
const (
	// raceWindow is the longest time between a commit that lost a race and the one that won it.
	raceWindow = 10 * time.Minute
	// abandonedSuffix, after the name of a fork's newest metadata file, names the file by which a user gives the fork up.
	abandonedSuffix = ".abandoned"
	// A commit that is under way gets so many looks, so far apart, to land.
	landingLooks, landingPause = 4, 250 * time.Millisecond
)

// outsider is a metadata file that is not in the ancestry.
type outsider struct {
	location  string
	tableUUID string
	updatedMs int64
	parent    string // the file that it was made to replace
	used      bool   // it has snapshots
}

// fork is the refusal for another history of the table.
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

// checkHistory refuses a location that holds another table, or another history
// of this one. It fills r.ancestry and r.leftovers.
func (r *run) checkHistory(ctx context.Context, meta table.Metadata, current string) error {
	r.ancestry = newAncestry()
	if err := r.ancestry.extend(r.fs, meta, current); err != nil {
		return err
	}
	outsiders, abandoned, err := r.listOutsiders(ctx, current)
	if err != nil {
		return err
	}
	for look := 1; len(outsiders) > 0; look++ {
		// What was committed during the listing is no outsider.
		if meta, current, err = r.Table.LoadVersion(ctx); err != nil {
			return err
		}
		if err := r.ancestry.extend(r.fs, meta, current); err != nil {
			return err
		}
		outsiders = slices.DeleteFunc(outsiders, func(o outsider) bool { return r.ancestry.has(o.location) })
		if look == 1 {
			if err := r.readOutsiders(ctx, outsiders); err != nil {
				return err
			}
		}
		newest := r.newestFork(outsiders, abandoned)
		if newest == nil {
			break
		}
		replacedAt, mayLand := r.ancestry.replacedAt[nameHash(newest.parent)]
		if !mayLand || look == landingLooks || !retry.Sleep(ctx, landingPause) {
			ahead := newest.updatedMs > r.ancestry.newest || mayLand && replacedAt == 0
			return fmt.Errorf("%w: %w", ErrRefused, fork{newest.location, ahead})
		}
	}
	return nil
}

// listOutsiders also returns the locations of the files that a user has abandoned.
func (r *run) listOutsiders(ctx context.Context, current string) (outsiders []outsider, abandoned []string, err error) {
	dirs := []string{r.layout.locate("metadata"), current[:max(strings.LastIndex(current, "/"), 0)]}
	for _, dir := range slices.CompactFunc(dirs, func(a, b string) bool { return canonical(a) == canonical(b) }) {
		err := r.Table.List(ctx, dir, func(f catalog.File) error {
			if location, marker := strings.CutSuffix(f.Location, abandonedSuffix); marker {
				abandoned = append(abandoned, location)
			} else if isMetadata(location) && !r.ancestry.has(location) {
				outsiders = append(outsiders, outsider{location: location})
			}
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return outsiders, abandoned, nil
}

func (r *run) readOutsiders(ctx context.Context, outsiders []outsider) error {
	return inParallel(ctx, parallelReads, outsiders, func(o *outsider) error {
		v, err := readVersion(r.fs, o.location)
		o.tableUUID, o.updatedMs, o.used = strings.ToLower(v.TableUUID), v.UpdatedMs, len(v.Snapshots) > 0
		if len(v.Log) > 0 {
			o.parent = v.Log[len(v.Log)-1].MetadataFile
		}
		// The loser of a race to create the table leaves a file with no snapshots.
		// It may also be a new table's, but that one is refused from its first snapshot on.
		if o.used && o.tableUUID != "" && o.tableUUID != r.layout.uuid.String() && r.layout.holds(canonical(o.location)) {
			return refuse("%q belongs to another table, with the UUID %q; if that table was dropped, delete the metadata files "+
				"that contain its UUID; if it is in use, move one of the two", o.location, o.tableUUID)
		}
		return err
	})
}

// newestFork returns the newest file of another history, if there is one that
// no user has abandoned. It notes the table's other outsiders in r.leftovers.
func (r *run) newestFork(outsiders []outsider, abandoned []string) (newest *outsider) {
	r.leftovers = map[uint64]bool{}
	for i, o := range outsiders {
		if o.tableUUID != r.layout.uuid.String() {
			continue
		}
		tooOld := !r.ancestry.has(o.parent) && o.updatedMs <= r.ancestry.oldest
		r.leftovers[nameHash(o.location)] = tooOld
		if !tooOld && !r.failedCommit(o) && (newest == nil || o.updatedMs > newest.updatedMs) {
			newest = &outsiders[i]
		}
	}
	if newest != nil && slices.Contains(abandoned, newest.location) {
		return nil
	}
	return newest
}

// failedCommit reports whether o was meant for this catalog and did not land.
// The name of a file that ingest wrote itself says which catalog entry it was
// for. Any other file must have lost a race to a commit of about the same time.
func (r *run) failedCommit(o outsider) bool {
	replacedAt, branchesOff := r.ancestry.replacedAt[nameHash(o.parent)]
	switch writer := stamp.Of(o.location); {
	case !branchesOff:
		return false
	case r.Table.OwnsMetadata(o.location):
		return true
	case replacedAt == 0:
		return false
	case writer != "":
		// A process that has another address for this catalog shows by its later commits.
		return r.ancestry.lastCommit[writer] >= replacedAt
	}
	return max(replacedAt-o.updatedMs, o.updatedMs-replacedAt) <= raceWindow.Milliseconds()
}

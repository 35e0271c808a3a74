//go:build interop

package e2e

import (
	"encoding/json"
	"maps"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNewerFormsAreRefused(t *testing.T) {
	t.Parallel()
	path := goldenArchives(t)[0]
	const newer = "is stored in version 99, and this ingest reads up to version"
	for key, refusal := range map[string]string{
		"ingest.offsets": newer, "ingest.event-times": newer, "ingest.replayed": newer, "ingest.watermark": `is "{\"v\":99`,
	} {
		value := regexp.MustCompile(`"` + regexp.QuoteMeta(key) + `":\s*"(\\.|[^"\\])*"`)
		// The copy alone is newer after a rollback, and all that is left after another engine's expiry.
		for _, place := range []string{"snapshots", "properties", "properties after expiry"} {
			t.Run(key+" in "+place, func(t *testing.T) {
				files := unzip(path)
				current := newestMetadata(files, "events")
				if strings.HasSuffix(place, "expiry") {
					files[current] = expireOurs(t, files[current])
				}
				g := newGolden(t, files, time.Now)
				meta, field := parse[map[string]json.RawMessage](g.rig, files[current]), strings.Fields(place)[0]
				meta[field] = value.ReplaceAll(meta[field], []byte(`"`+key+`":"{\"v\":99,\"topics\":\"another shape\"}"`))
				g.store.put(current, string(must(json.Marshal(meta))))
				g.produceRounds(0, len(goldenRounds))
				g.dropping("level, size")

				commands := []string{"run --until-caught-up"}
				if place == "snapshots" {
					commands = append(commands, "compact --full", "dlq replay", "offsets set --to earliest --yes", "wait --through 2020-01-01")
					status := map[string]int{"ingest.replayed": 1}[key] // it cannot count the dead letters
					require.Contains(t, g.run(status, "status --table shop.events").stdout, "is halted: the table's "+key+" "+refusal)
				}
				before := g.store.under("shop.db/events/")
				for _, command := range commands {
					out := g.run(1, command+" --table shop.events")
					require.Contains(t, out.stdout+out.stderr, key+" "+refusal, command)
					require.Contains(t, out.stdout+out.stderr, "upgrade ingest", command)
					require.True(t, maps.Equal(before, g.store.under("shop.db/events/")), "%s changed the table", command)
				}
			})
		}
	}

	t.Run("ingest-marks", func(t *testing.T) {
		g := newGolden(t, unzip(path), time.Now)
		const marks = "shop.db/events/_ingest/sweep/newer.marks"
		g.store.put(marks, "ingest-marks 99\nanother shape")
		before := g.store.under("shop.db/events/")
		require.Contains(t, g.run(1, "compact --table shop.events").stderr, "ingest-marks "+newer)
		after := g.store.under("shop.db/events/")
		for key, data := range before {
			require.True(t, after[key] == data, "%s was deleted or changed", key)
		}
	})
}

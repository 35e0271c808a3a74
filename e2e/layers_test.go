package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// layers lists folders from the bottom up, as docs/architecture.md does. A package is in the
// layer of the longest folder that holds it, and may import only from that layer and those below.
var layers = [][]string{
	{"checkpoint", "freshness", "internal/storage", "internal/retry", "internal/pool", "internal/shell", "internal/daemon/health"},
	{"internal/shape/sql"},
	{"writer", "internal/parquet", "internal/iceberg"},
	{"catalog", "committer", "compaction"},
	{"internal/config"},
	{"internal/record", "internal/shape"},
	{"internal/kafka", "internal/group", "internal/record/registry"},
	{"internal/record/wire", "internal/record/kafkakey", "internal/record/envelope", "internal/record/format"},
	{"internal/table", "internal/keys", "internal/group/payload"},
	{"internal/stream", "internal/maintain", "internal/daemon/metrics"},
	{"internal/daemon"},
	{"internal/command"},
	{"cmd", "tools", "e2e", "internal/testkit"},
}

// layerOf returns -1 for a package that no layer holds.
func layerOf(path string) int {
	layer, longest := -1, 0
	for i, folders := range layers {
		for _, folder := range folders {
			if strings.HasPrefix(path+"/", "ingest/"+folder+"/") && len(folder) > longest {
				layer, longest = i, len(folder)
			}
		}
	}
	return layer
}

func TestNoPackageImportsFromALayerAboveIt(t *testing.T) {
	t.Parallel()
	binary() // which has this test run again when a source file changes
	listing := must(exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "ingest/...").Output())
	require.Contains(t, string(listing), "ingest/cmd/ingest ")
	var inInternal, withKafkaClient []string
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		assert.NotEqual(t, -1, layerOf(paths[0]), "%s needs a layer", paths[0])
		for _, imported := range paths[1:] {
			assert.LessOrEqual(t, layerOf(imported), layerOf(paths[0]), "%s imports %s", paths[0], imported)
		}
		if strings.HasPrefix(paths[0], "ingest/internal/command/") {
			assert.NotContains(t, paths[1:], "ingest/internal/stream", "%s imports the pipeline", paths[0])
		}
		forTests := strings.HasPrefix(paths[0], "ingest/e2e") || strings.HasPrefix(paths[0], "ingest/internal/testkit")
		if !forTests && slices.Contains(paths[1:], "github.com/twmb/franz-go/pkg/kgo") {
			withKafkaClient = append(withKafkaClient, paths[0])
		}
		if rest, ok := strings.CutPrefix(paths[0], "ingest/internal/"); ok {
			folder, _, _ := strings.Cut(rest, "/")
			inInternal = append(inInternal, folder)
		}
	}
	assert.LessOrEqual(t, len(withKafkaClient), 6, "too many packages know the Kafka client: %v", withKafkaClient)
	assert.LessOrEqual(t, len(slices.Compact(inInternal)), 18, "internal has too many folders to take in: %v", inInternal)
}

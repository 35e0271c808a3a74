package config

import (
	"strconv"
	"strings"

	"github.com/apache/iceberg-go/table"

	"ingest/internal/iceberg/tableprop"
)

// checkProperties refuses each table property under n that could not take
// effect. One that ingest does not know is stored for other engines. No message
// quotes a value, which may be a secret.
func (d *decoder) checkProperties(t Table, n *node) {
	for _, at := range n.leaves() {
		key := at.key
		if at.kind != scalar {
			continue
		}
		if err := tableprop.Check(t.Properties, key); err != nil {
			d.fail(at, "the value cannot be used; %v", err)
		} else if known, near := misspelt(key, tableprop.Known()); near {
			d.fail(at, "unknown property; did you mean %q?", known)
		}
		switch {
		case key == table.PropertyFormatVersion && at.text != strconv.Itoa(t.FormatVersion):
			d.fail(at, "remove it, and set the table's format_version instead")
		case key == tableprop.LevelKey && at.text != "" && !tableprop.HasLevels(t.Properties):
			d.fail(at, "only zstd, gzip and brotli have levels; remove it, or choose one of those codecs")
		case key == tableprop.EncryptionKey:
			d.fail(at, "ingest cannot encrypt a table's files; remove it, and let the store encrypt them, as with s3.sse.type")
		case strings.HasPrefix(key, "ingest."):
			d.fail(at, "ingest keeps its own state in the properties that start with \"ingest.\"; remove it")
		}
	}
}

// misspelt returns the known key of which key is a typo or a truncation. It is stricter than Nearest, because many of
// Iceberg's own keys are similar to each other.
func misspelt(key string, known []string) (best string, near bool) {
	plain := strings.NewReplacer("_", ".", "-", ".").Replace
	words := plain(strings.ToLower(key[:min(len(key), 100)]))
	for _, k := range known {
		if k == key {
			return "", false
		}
		cutShort := strings.Contains(words, ".") && strings.HasPrefix(plain(k), words+".")
		if cutShort && !near || editDistance(words, plain(k)) <= min(2, len(k)/7) {
			best, near = k, true
		}
	}
	return best, near
}

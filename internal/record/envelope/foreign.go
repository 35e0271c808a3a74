package envelope

import (
	"maps"
	"slices"
	"strings"

	"ingest/internal/record/json"
)

// Remedies for the change events that no mode can mirror as they are.
const (
	mongoRemedy = "flatten them with ExtractNewDocumentState and delete.tombstone.handling.mode=rewrite, " +
		"and set `mode: upsert` and `key: _kafka_key`"
	logRemedy = "no mode mirrors those, but `mode: append` keeps each as a row"
)

// envelopeFields are all that Debezium's envelopes have.
var envelopeFields = []string{
	"op", "before", "after", "source", "ts_ms", "ts_us", "ts_ns", "transaction", "updateDescription", "patch", "filter",
}

// wholeEnvelope recognizes an unflattened change event of Debezium, Maxwell or Canal, and returns what it is and the
// remedy. It returns "" for a plain row.
func wholeEnvelope(object []byte) (what, remedy string) {
	members := map[string][]byte{}
	hasOwn := false
	json.Members(object, func(name, value []byte) {
		members[string(name)] = value
		hasOwn = hasOwn || !slices.Contains(envelopeFields, string(name))
	})
	starts := func(name string, with byte) bool { return members[name] != nil && members[name][0] == with }
	isOneOf := func(name string, words ...string) bool {
		return slices.Contains(words, strings.Trim(string(members[name]), `"`))
	}
	complete := starts("source", '{') && members["before"] != nil && members["after"] != nil
	switch debezium := isOneOf("op", "c", "r", "u", "d", "t", "m") && (complete || !hasOwn); {
	case debezium && starts("after", '"'):
		return "it is a change event of Debezium's MongoDB connector", mongoRemedy
	case debezium:
		return "it is a Debezium change event", "set `mode: debezium`"
	case isOneOf("isDdl", "true", "false"), isOneOf("type", "insert", "update", "delete", "bootstrap-insert") && starts("data", '{'):
		return otherTool(slices.Collect(maps.Keys(members))), logRemedy
	}
	return "", ""
}

// otherTool names the events of Maxwell and Canal by their fields, or gives "".
func otherTool(fields []string) string {
	switch has := func(name string) bool { return slices.Contains(fields, name) }; {
	case !has("database") || !has("table") || !has("type"):
	case has("isDdl"):
		return "it is a change event of Canal"
	case has("data"):
		return "it is a change event of Maxwell"
	}
	return ""
}

package format

import (
	"slices"

	"ingest/internal/decode/json"
)

// What to do with the change events that no mode reads as they are.
const (
	mongoRemedy = "flatten them with ExtractNewDocumentState and delete.tombstone.handling.mode=rewrite, " +
		"and set `mode: upsert` and `key: _kafka_key`"
	logRemedy = "no mode mirrors those, but `mode: append` keeps each as a row"
)

// envelopeFields are all that Debezium's envelopes have.
var envelopeFields = []string{
	"op", "before", "after", "source", "ts_ms", "ts_us", "ts_ns", "transaction", "updateDescription", "patch", "filter",
}

// wholeEnvelope says whose change event a JSON object is and what to do with it, or gives "" for a plain row.
func wholeEnvelope(object []byte) string {
	var fields []string
	textRows := false
	json.Members(object, func(name, value []byte) {
		fields = append(fields, string(name))
		textRows = textRows || string(name) == "after" && value[0] == '"'
	})
	has := func(name string) bool { return slices.Contains(fields, name) }
	hasOwn := slices.ContainsFunc(fields, func(name string) bool { return !slices.Contains(envelopeFields, name) })
	switch complete := has("source") && has("before") && has("after"); {
	case !has("op") || hasOwn && !complete:
		return otherTool(fields)
	case textRows:
		return "it is a change event of Debezium's MongoDB connector; " + mongoRemedy
	}
	return "it is a Debezium change event; set `mode: debezium`"
}

// otherTool is wholeEnvelope for the events of Maxwell and Canal, by their fields.
func otherTool(fields []string) string {
	switch has := func(name string) bool { return slices.Contains(fields, name) }; {
	case !has("database") || !has("table") || !has("type"):
	case has("isDdl"):
		return "it is a change event of Canal; " + logRemedy
	case has("data"):
		return "it is a change event of Maxwell; " + logRemedy
	}
	return ""
}

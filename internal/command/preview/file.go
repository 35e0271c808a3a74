package preview

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/table/routes"
)

const maxFileSize = 64 << 20

// File holds the records of a JSON Lines file, as those of partition 0 from offset 0.
type File struct {
	records []*record.Record // those without a topic are for every entry
	lines   []int            // by offset
	binary  bool             // a value is given in base64
}

// ReadFile reads a record from each line that is not blank. The line is the record's value, or else an object with the
// record's parts: see readParts. topic, unless empty, is that of the records that name none.
func ReadFile(r io.Reader, topic string) (*File, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if err != nil {
		return nil, err
	} else if len(data) > maxFileSize {
		return nil, fmt.Errorf("it is larger than %d MiB; take its first lines with `head`", maxFileSize>>20)
	}
	f, number := &File{}, 0
	for line := range bytes.Lines(data) {
		if number, line = number+1, bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		if len(f.records) == 0 && (line[0] == '[' && json.Valid(data) || len(line) == 1 && line[0] == '{') {
			return nil, errors.New("it must have one record on each line; convert it with `jq -c .`, or a list with `jq -c '.[]'`")
		}
		r := &record.Record{Value: line, Topic: topic, Offset: int64(len(f.records)), Timestamp: time.Unix(0, 0)}
		if err := f.readParts(r); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		f.records, f.lines = append(f.records, r), append(f.lines, number)
	}
	if len(f.records) == 0 {
		return nil, errors.New("it has no record")
	}
	return f, nil
}

// Line returns the number of the line that has a record.
func (f *File) Line(r *record.Record) int { return f.lines[r.Offset] }

// The members of a line that gives more of a record than its value. They are named as the Kafka columns are.
const (
	valueMember     = "_kafka_value"
	keyMember       = "_kafka_key"
	headersMember   = "_kafka_headers"
	topicMember     = "_kafka_topic"
	timestampMember = "_kafka_timestamp"
	inBase64        = "_base64"
)

// readParts fills in a record whose value so far is a line with the record's parts. No error quotes a part.
func (f *File) readParts(r *record.Record) error {
	var members map[string]json.RawMessage
	if !bytes.Contains(r.Value, []byte(valueMember)) || json.Unmarshal(r.Value, &members) != nil ||
		members[valueMember] == nil && members[valueMember+inBase64] == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		var err error
		var expected string
		switch value := members[name]; name {
		case valueMember:
			r.Value = bytesOf(value)
		case keyMember:
			r.Key = bytesOf(value)
		case valueMember + inBase64:
			r.Value, f.binary = nil, true
			err, expected = json.Unmarshal(value, &r.Value), "text in base64"
		case keyMember + inBase64:
			r.Key = nil
			err, expected = json.Unmarshal(value, &r.Key), "text in base64"
		case topicMember:
			err, expected = json.Unmarshal(value, &r.Topic), "text"
		case headersMember:
			r.Headers, err = headersOf(value)
			expected = `an object such as {"tenant": "acme"}`
		case timestampMember:
			r.Timestamp, err = timeOf(value)
			expected = "a time such as 2026-03-01T08:00:00Z, or milliseconds since 1970"
		default:
			return fmt.Errorf("beside %s, a line takes only %s, %s, %s and %s; put the record's fields inside %[1]s",
				valueMember, keyMember, headersMember, topicMember, timestampMember)
		}
		if err != nil {
			return fmt.Errorf("%s must be %s", name, expected)
		} else if members[name+inBase64] != nil {
			return fmt.Errorf("it has both %s and %[1]s%s; remove one", name, inBase64)
		}
	}
	return nil
}

// bytesOf returns a string's text, nil for null, and any other value as JSON.
func bytesOf(value json.RawMessage) []byte {
	var text *string
	if json.Unmarshal(value, &text) != nil {
		return value
	} else if text == nil {
		return nil
	}
	return []byte(*text)
}

func headersOf(value json.RawMessage) (headers []record.Header, _ error) {
	var byName map[string]json.RawMessage
	err := json.Unmarshal(value, &byName)
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		headers = append(headers, record.Header{Key: name, Value: bytesOf(byName[name])})
	}
	return headers, err
}

func timeOf(value json.RawMessage) (time.Time, error) {
	var millis int64
	if json.Unmarshal(value, &millis) == nil {
		return time.UnixMilli(millis), nil
	}
	at, err := config.ParseStart(string(bytesOf(value)))
	if at.Time.IsZero() {
		return at.Time, cmp.Or(err, errors.ErrUnsupported)
	}
	return at.Time.Truncate(time.Millisecond), nil
}

// Tables returns the config's entries that read any of the records, with the tables of their topics in place of patterns.
func (f *File) Tables(cfg *config.Config) (tables []config.Table, refused []config.Refusal, err error) {
	named := map[string]bool{}
	for _, r := range f.records {
		named[r.Topic] = true
	}
	unnamed := named[""]
	delete(named, "")
	matched, refused := cfg.Match(slices.Sorted(maps.Keys(named)))
	for _, t := range slices.Concat(cfg.Tables, matched) {
		if unnamed && t.TopicPattern == nil || slices.ContainsFunc(t.Topics, func(topic string) bool { return named[topic] }) {
			tables = append(tables, t)
		}
	}
	switch {
	case unnamed && len(cfg.Tables) == 0:
		return nil, nil, fmt.Errorf("topic_pattern needs the records' topic; give --topic, or %s in each line", topicMember)
	case len(tables)+len(refused) == 0:
		return nil, nil, fmt.Errorf("no table reads the records' topics, such as %q", slices.Min(slices.Collect(maps.Keys(named))))
	}
	return tables, refused, nil
}

// Preview takes the records through one of the file's Tables, as if none of its tables existed yet.
func (f *File) Preview(ctx context.Context, cfg config.Table) Entry {
	tr := &trial{}
	for _, r := range f.records {
		if r.Topic == "" && cfg.TopicPattern == nil {
			r = new(*r)
			r.Topic = cfg.Topics[0]
		}
		if slices.Contains(cfg.Topics, r.Topic) {
			tr.records = append(tr.records, r)
		}
	}
	typed := func(format string) bool { return format == config.Avro || format == config.Protobuf }
	var warnings []string
	if typed(cfg.Format) && !f.binary {
		warnings = append(warnings, "the records are read as JSON, so types may differ from those that "+cfg.Format+" gives")
		cfg.Format, cfg.SchemaFile, cfg.Message = config.JSON, "", ""
	} else if typed(cfg.Format) && cfg.SchemaFile == "" {
		err := errors.New("a file is read without the registry; set schema_file, or give the records as JSON")
		return Entry{Tables: []*Table{{Config: cfg, Err: err}}}
	}
	if typed(cfg.KeyFormat) && (!f.binary || cfg.KeySchemaFile == "") {
		cfg.KeyFormat, cfg.KeySchemaFile, cfg.KeyMessage = config.JSON, "", ""
	}
	e := tr.entry(ctx, routes.Table{Table: cfg, Routes: &routes.Index{}}, nil)
	e.Tables[0].Warnings = append(warnings, e.Tables[0].Warnings...)
	return e
}

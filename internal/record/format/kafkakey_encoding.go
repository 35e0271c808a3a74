package format

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/array"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
)

// The Kafka key 1234 is either that number as text, or 825373492 as Java's IntegerSerializer
// writes it. Without key_format, the topic's other records must show which.

// keyEvidence is a set of observations about how a topic's Kafka keys are encoded.
type keyEvidence uint8

const (
	sameAsRead     keyEvidence = 1 << iota // a key, read as usual, equalled the key in its record's value
	sameAsInteger                          // a key equalled it when read as a binary integer
	differsFromRow                         // a key equalled it in neither reading
	noIntegerSize                          // a key did not have 2, 4 or 8 bytes
	noText                                 // a key of such a size was not text

	proven = sameAsRead | sameAsInteger
)

// topicEvidence holds each topic's keyEvidence. It is safe for concurrent use.
type topicEvidence struct {
	mu     sync.Mutex
	topics map[string]keyEvidence
}

// add records new evidence, and returns all the evidence for the topic.
func (s *topicEvidence) add(topic string, evidence keyEvidence) keyEvidence {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics == nil {
		s.topics = map[string]keyEvidence{}
	}
	s.topics[topic] |= evidence
	return s.topics[topic]
}

// These errors do not quote the key, so they cannot reveal a dropped field.
var (
	errAmbiguousEncoding = decode.Refuse(decode.NoKey,
		"it can be read as a binary integer and in another way, and the topic's rows do not show which; "+
			"set `key_format` to integer for Java's Short, Integer or Long, to json for digits, or to avro or protobuf")
	errNotRowKey = decode.Refuse(decode.NoKey, "this topic's Kafka keys are not the table's key; "+
		"if this one is a row's key all the same, set `key_format` to say how it is written")
)

func isDoubtfulKey(err error) bool {
	return errors.Is(err, errAmbiguousEncoding) || errors.Is(err, errNotRowKey)
}

func hasIntegerSize(key []byte) bool { return len(key) == 2 || len(key) == 4 || len(key) == 8 }

// mayBeMisread reports whether a key's encoding is open to doubt. It is not for a JSON object, nor for a key that
// starts like a schema ID and does not have an integer's size.
func mayBeMisread(key []byte) bool {
	isObject := len(key) >= 8 && key[0] == '{' && key[len(key)-1] == '}' && (len(key) > 8 || key[1] == '"')
	return len(key) > 0 && !isObject && (key[0] != 0 || hasIntegerSize(key))
}

// soleColumn returns the one column that a scalar Kafka key fills, if the key's encoding has to be guessed. Otherwise
// it returns nil.
func (f *Format) soleColumn(key *decode.Key) (sole *decode.Field) {
	if f.cfg.KeyFormat != config.Raw || f.cfg.Mode == config.Dedup || f.debezium != nil && len(f.cfg.Key) > 0 {
		return nil
	}
	for _, column := range key.Columns {
		if column.FromKafka() {
			continue
		} else if sole != nil {
			return nil
		}
		sole = column
	}
	return sole
}

// sampleKeyEncoding learns from a few records of each batch, so that it notices if a topic's keys change.
func (f *Format) sampleKeyEncoding(ctx context.Context, key *decode.Key, records []*record.Record) error {
	const enough = 8
	var few []*record.Record
	for i := 0; i < len(records); i += 1 + len(records)/enough {
		if mayBeMisread(records[i].Key) {
			few = append(few, records[i])
		}
	}
	if len(few) == 0 || f.soleColumn(key) == nil {
		return nil
	}
	c := f.newChanges(ctx, key, nil)
	defer c.deleted.Discard()
	return c.learnKeyEncoding(few, false)
}

// learnKeyEncoding gathers evidence from the records' keys. It looks up the schemas of keys in the registry only if
// thorough is set.
func (c *changes) learnKeyEncoding(records []*record.Record, thorough bool) error {
	if c.format.soleColumn(c.key) == nil {
		return nil
	}
	open := c.format.newOpener(c.keys.ctx)
	for _, r := range records {
		var evidence keyEvidence
		switch {
		case len(r.Key) == 0:
			continue
		case !hasIntegerSize(r.Key):
			evidence = noIntegerSize
		case !isText(r.Key) && (len(r.Key) < 8 || c.format.types == nil):
			evidence = noText
		}
		compared, err := c.compareKeys(r, open, thorough)
		if decode.Outage(err) != nil {
			return err
		}
		c.format.evidence.add(r.Topic, evidence|compared)
	}
	return nil
}

// compareKeys says how a record's Kafka key compares with the key in its value, if it has both.
func (c *changes) compareKeys(r *record.Record, open opener, thorough bool) (keyEvidence, error) {
	own, err := c.keyInValue(r, open)
	if own == nil || err != nil {
		return 0, err
	}
	if digits, err := integerKey(r); err == nil && c.sameKey(r, own, kafkaKey{text: digits}) {
		return sameAsInteger, nil
	}
	if r.Key[0] == 0 && !thorough {
		return 0, nil
	}
	key, err := c.keys.read(r)
	switch {
	case decode.Outage(err) != nil:
		return 0, err
	case err == nil && c.sameKey(r, own, key):
		return sameAsRead, nil
	}
	if meets, err := c.format.Meets(c.keys.ctx, r); !meets || err != nil {
		return 0, err
	}
	return differsFromRow, nil
}

// keyInValue returns the key columns from a record's value, or nil if any is missing.
func (c *changes) keyInValue(r *record.Record, open opener) (values [][]byte, err error) {
	var value row
	if c.format.debezium == nil {
		value, err = open(r)
	} else if events, outage := c.format.readEvents(c.keys.ctx, []*record.Record{r}, noneRequired); outage != nil {
		return nil, outage
	} else if value = events[0].after; value.payload == nil {
		value = events[0].before
	}
	if values = c.newValues(); err == nil {
		err = c.fromRow(value, values)
	}
	if c.isIncomplete(values) {
		return nil, err
	}
	return values, err
}

func (c *changes) sameKey(r *record.Record, own [][]byte, key kafkaKey) bool {
	other := c.newValues()
	if c.pick(key, other) != nil {
		return false
	}
	if slices.EqualFunc(own, other, func(a, b []byte) bool { return bytes.Equal(bytes.Trim(a, `"`), bytes.Trim(b, `"`)) }) {
		return true
	}
	a := c.oneKey(r, own)
	if a == nil {
		return false
	}
	defer a.Release()
	b := c.oneKey(r, other)
	if b == nil {
		return false
	}
	defer b.Release()
	return array.RecordEqual(a, b)
}

// evidenceFor returns the evidence for a topic. Until a row has proved the encoding, it also examines the topic's
// History and the whole batch.
func (c *changes) evidenceFor(topic string) (_ keyEvidence, err error) {
	evidence, known := c.evidence[topic]
	if known {
		return evidence, nil
	}
	if c.format.evidence.add(topic, 0)&proven == 0 {
		err = c.loadHistory(topic)
	}
	if evidence = c.format.evidence.add(topic, 0); err == nil && evidence&proven == 0 && evidence != noIntegerSize {
		err = c.learnKeyEncoding(c.batch, true)
	}
	if c.evidence == nil {
		c.evidence = map[string]keyEvidence{}
	}
	c.evidence[topic] = c.format.evidence.add(topic, 0)
	return c.evidence[topic], err
}

// readKey parses a Kafka key in the encoding that the topic's evidence points to. Any error but a *Refusal is an
// outage.
func (c *changes) readKey(r *record.Record) (kafkaKey, error) {
	column := c.format.soleColumn(c.key)
	if column == nil || !mayBeMisread(r.Key) {
		return c.keys.read(r)
	}
	evidence, err := c.evidenceFor(r.Topic)
	if err != nil {
		return kafkaKey{}, err
	}
	isNumber := column.Kind == decode.Int || column.Kind == decode.Long || column.Kind == decode.Decimal
	mayBeInteger, hasOthers := hasIntegerSize(r.Key) && (isNumber || column.Kind == decode.String), evidence&(sameAsRead|noIntegerSize) != 0
	if mayBeInteger && evidence&sameAsInteger != 0 && !hasOthers {
		digits, err := integerKey(r)
		return kafkaKey{text: digits}, err
	}
	key, err := c.keys.read(r)
	switch {
	case err != nil || key.text == nil:
		return key, err
	case mayBeInteger && (evidence&sameAsInteger != 0 || isNumber && (evidence&noText != 0 || !hasOthers)):
		return kafkaKey{}, errAmbiguousEncoding
	case evidence&(proven|differsFromRow) == differsFromRow && !key.isObject():
		return kafkaKey{}, errNotRowKey
	}
	return key, nil
}

// keyErrorText returns the message for an unusable Kafka key, or a neutral one if it might quote a dropped field.
func (c *changes) keyErrorText(err error) string {
	if isDoubtfulKey(err) {
		return err.Error()
	}
	return c.format.keyErrorText(err)
}

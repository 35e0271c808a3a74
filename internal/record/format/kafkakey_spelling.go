package format

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
	"ingest/internal/record/decode"
)

// The Kafka key 1234 is either that number as text, or 825373492 as Java's IntegerSerializer
// writes it. Without key_format, the topic's other records must show which.

// spelling is a set of things that a topic's Kafka keys have shown.
type spelling uint8

const (
	sameAsRead    spelling = 1 << iota // a key, read as usual, was that of its record's row
	sameAsInteger                      // it was, read as a binary integer
	notTheRows                         // it was neither way
	noIntegerSize                      // a key did not have 2, 4 or 8 bytes
	noText                             // a key of such a size was not text

	proven = sameAsRead | sameAsInteger
)

// spellings is safe for concurrent use.
type spellings struct {
	mu     sync.Mutex
	topics map[string]spelling
}

// add gives all that the topic has shown.
func (s *spellings) add(topic string, shown spelling) spelling {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics == nil {
		s.topics = map[string]spelling{}
	}
	s.topics[topic] |= shown
	return s.topics[topic]
}

// These quote no key.
var (
	errEitherWay = decode.Refuse(decode.NoKey,
		"it can be read as a binary integer and in another way, and the topic's rows do not show which; "+
			"set `key_format` to integer for Java's Short, Integer or Long, to json for digits, or to avro or protobuf")
	errNotTheRows = decode.Refuse(decode.NoKey, "this topic's Kafka keys are not the table's key; "+
		"if this one is a row's key all the same, set `key_format` to say how it is written")
)

func isInDoubt(err error) bool { return errors.Is(err, errEitherWay) || errors.Is(err, errNotTheRows) }

func hasIntegerSize(key []byte) bool { return len(key) == 2 || len(key) == 4 || len(key) == 8 }

// mayBeMisread is false for a JSON object, and for a key whose size shows that its first bytes are a schema's ID.
func mayBeMisread(key []byte) bool {
	isObject := len(key) >= 8 && key[0] == '{' && key[len(key)-1] == '}' && (len(key) > 8 || key[1] == '"')
	return len(key) > 0 && !isObject && (key[0] != 0 || hasIntegerSize(key))
}

// soleColumn gives the column that a Kafka key of one value fills, if nothing says how that key is written.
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

// watchSpellings learns from a few records of each batch, so that it notices if a topic's keys change.
func (f *Format) watchSpellings(ctx context.Context, key *decode.Key, records []*kgo.Record) error {
	const enough = 8
	var few []*kgo.Record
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
	return c.learnSpellings(few, false)
}

// learnSpellings looks up the schemas of keys only if it must be thorough.
func (c *changes) learnSpellings(records []*kgo.Record, thorough bool) error {
	if c.format.soleColumn(c.key) == nil {
		return nil
	}
	open := c.format.newOpener(c.keys.ctx)
	for _, r := range records {
		var shown spelling
		switch {
		case len(r.Key) == 0:
			continue
		case !hasIntegerSize(r.Key):
			shown = noIntegerSize
		case !isText(r.Key) && (len(r.Key) < 8 || c.format.types == nil):
			shown = noText
		}
		compared, err := c.compareKeys(r, open, thorough)
		if decode.Outage(err) != nil {
			return err
		}
		c.format.spellings.add(r.Topic, shown|compared)
	}
	return nil
}

// compareKeys says how a record's Kafka key compares with the key in its value, if it has both.
func (c *changes) compareKeys(r *kgo.Record, open opener, thorough bool) (spelling, error) {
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
	return notTheRows, nil
}

// keyInValue gives nil unless a record's value has all of the key.
func (c *changes) keyInValue(r *kgo.Record, open opener) (values [][]byte, err error) {
	var value row
	if c.format.debezium == nil {
		value, err = open(r)
	} else if events, outage := c.format.readEvents(c.keys.ctx, []*kgo.Record{r}, noneRequired); outage != nil {
		return nil, outage
	} else if value = events[0].after; value.payload == nil {
		value = events[0].before
	}
	if values = c.newValues(); err == nil {
		err = c.fromRow(value, values)
	}
	if c.lacks(values) {
		return nil, err
	}
	return values, err
}

func (c *changes) sameKey(r *kgo.Record, own [][]byte, key kafkaKey) bool {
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

// spellingOf gives what a topic has shown. Until a row has proved something, it also looks at the whole batch and at the History.
func (c *changes) spellingOf(topic string) (_ spelling, err error) {
	shown, known := c.shown[topic]
	if known {
		return shown, nil
	}
	if c.format.spellings.add(topic, 0)&proven == 0 {
		err = c.recall(topic)
	}
	if shown = c.format.spellings.add(topic, 0); err == nil && shown&proven == 0 && shown != noIntegerSize {
		err = c.learnSpellings(c.batch, true)
	}
	if c.shown == nil {
		c.shown = map[string]spelling{}
	}
	c.shown[topic] = c.format.spellings.add(topic, 0)
	return c.shown[topic], err
}

// readKey reads a Kafka key as the topic's keys are written. Any error but a *Refusal is an outage.
func (c *changes) readKey(r *kgo.Record) (kafkaKey, error) {
	column := c.format.soleColumn(c.key)
	if column == nil || !mayBeMisread(r.Key) {
		return c.keys.read(r)
	}
	shown, err := c.spellingOf(r.Topic)
	if err != nil {
		return kafkaKey{}, err
	}
	isNumber := column.Kind == decode.Int || column.Kind == decode.Long || column.Kind == decode.Decimal
	mayBeInteger, hasOthers := hasIntegerSize(r.Key) && (isNumber || column.Kind == decode.String), shown&(sameAsRead|noIntegerSize) != 0
	if mayBeInteger && shown&sameAsInteger != 0 && !hasOthers {
		digits, err := integerKey(r)
		return kafkaKey{text: digits}, err
	}
	key, err := c.keys.read(r)
	switch {
	case err != nil || key.text == nil:
		return key, err
	case mayBeInteger && (shown&sameAsInteger != 0 || isNumber && (shown&noText != 0 || !hasOthers)):
		return kafkaKey{}, errEitherWay
	case shown&(proven|notTheRows) == notTheRows && !key.isObject():
		return kafkaKey{}, errNotTheRows
	}
	return key, nil
}

// aboutKey words why a Kafka key was of no use.
func (c *changes) aboutKey(err error) string {
	if isInDoubt(err) {
		return err.Error()
	}
	return c.format.aboutKey(err)
}

package group

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Link is one table's use of the control topic.
//
// A table uses two of the topic's partitions, one for news and one for batches, so that senders do not download each
// other's batches.
type Link struct {
	topic         *Topic
	conn          *connection
	address       string
	news, batches int32
	heard         []int32

	ctx    context.Context
	cancel context.CancelFunc
	echo   chan struct{} // closed at the first empty record
	// These belong to the caller of deliver. stuck says that the last part found no room in time.
	echoed, stuck bool

	parts  chan []byte
	joiner Joiner // belongs to the caller of Receive
	swept  time.Time
}

// Open returns a link that receives all news sent from now on and, if batches is true, all batches too. address must be
// short, and the same for all members of a table. The error may be a *Denied.
func (t *Topic) Open(ctx context.Context, address string, batches bool) (*Link, error) {
	if t.name == "" {
		return nil, ErrOff
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	l, err := t.subscribe(ctx, address, batches)
	if err != nil {
		return nil, err
	}
	// Produce an empty record and wait to read it back. That proves both permissions before a batch depends on them.
	l.produce(l.news, nil, func() {})
	select {
	case <-l.echo:
		return l, nil
	case <-l.ctx.Done():
		err = t.classify(context.Cause(l.ctx), l.conn.partBytes)
	case <-ctx.Done():
		err = ctx.Err()
	}
	l.Close()
	return nil, err
}

func (t *Topic) subscribe(ctx context.Context, address string, batches bool) (*Link, error) {
	select {
	case t.opening <- struct{}{}:
		defer t.unlock()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c, err := t.connect(ctx)
	if err != nil {
		return nil, t.classify(err, t.partBytes)
	}
	hash := fnv.New32a()
	hash.Write([]byte(address))
	pair := int32(hash.Sum32() % uint32(max(c.partitions/2, 1)))
	l := &Link{
		topic: t, conn: c, address: address, news: 2 * pair, batches: (2*pair + 1) % int32(c.partitions),
		echo: make(chan struct{}), parts: make(chan []byte, 16), swept: time.Now(),
	}
	if l.heard = []int32{l.news}; batches && l.batches != l.news {
		l.heard = append(l.heard, l.batches)
	}
	from, err := t.ends(ctx, c, l.heard)
	if err != nil {
		return nil, t.classify(err, t.partBytes)
	}
	l.ctx, l.cancel = context.WithCancel(c.ctx)
	c.mu.Lock()
	for _, p := range l.heard {
		c.links[p] = append(slices.Clip(c.links[p]), l)
	}
	c.mu.Unlock()
	if len(from) > 0 {
		c.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{t.name: from})
	}
	return l, nil
}

// ends returns the end offsets of those partitions that the connection does not consume yet. The client could look them up
// itself, but only some time after Open has returned, and would miss the messages in between.
func (t *Topic) ends(ctx context.Context, c *connection, partitions []int32) (map[int32]kgo.Offset, error) {
	c.mu.Lock()
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(p int32) bool { return len(c.links[p]) > 0 })
	c.mu.Unlock()
	if len(partitions) == 0 {
		return nil, nil
	}
	listed, err := t.admin.ListEndOffsets(ctx, t.name)
	from := map[int32]kgo.Offset{}
	for _, p := range partitions {
		end, ok := listed.Lookup(t.name, p)
		if !ok || end.Err != nil || end.Offset < 0 {
			return nil, errors.Join(err, end.Err, fmt.Errorf("no end offset for partition %d of the control topic", p))
		}
		from[p] = kgo.NewOffset().At(end.Offset)
	}
	return from, nil
}

// linkPatience is how long the reader that all tables share waits for one of them. That table then loses messages until it
// receives again, and their senders repeat them.
const linkPatience = time.Second

func (l *Link) deliver(part []byte) {
	switch {
	case len(part) == 0 && !l.echoed:
		l.echoed = true
		close(l.echo)
	case len(part) > 0 && l.echoed: // before the echo, nobody receives from l.parts
		if l.stuck && len(l.parts) == cap(l.parts) {
			return
		}
		select {
		case l.parts <- part:
			l.stuck = false
		case <-time.After(linkPatience):
			l.stuck = true
		case <-l.ctx.Done():
		}
	}
}

// Close stops listening. What was sent still goes out.
func (l *Link) Close() {
	l.cancel()
	l.topic.opening <- struct{}{}
	defer l.topic.unlock()
	var unheard []int32
	l.conn.mu.Lock()
	for _, p := range l.heard {
		l.conn.links[p] = slices.DeleteFunc(slices.Clone(l.conn.links[p]), func(other *Link) bool { return other == l })
		if len(l.conn.links[p]) == 0 {
			unheard = append(unheard, p)
		}
	}
	l.conn.mu.Unlock()
	if len(unheard) > 0 && l.conn.ctx.Err() == nil {
		l.conn.client.RemoveConsumePartitions(map[string][]int32{l.topic.name: unheard})
	}
}

// Send sends a message, which may yet be lost, and does not block. The channel is closed once Kafka has it or has refused it.
func (l *Link) Send(msg Message) (<-chan struct{}, error) {
	parts, err := Split(msg, rand.Uint64(), l.conn.partBytes)
	partition, sent := l.news, make(chan struct{})
	if msg.Batch != nil {
		partition = l.batches
	}
	for i, part := range parts {
		l.produce(partition, part, func() {
			if i == len(parts)-1 {
				close(sent)
			}
		})
	}
	return sent, err
}

func (l *Link) produce(partition int32, part []byte, done func()) {
	record := &kgo.Record{Partition: partition, Key: []byte(l.address), Value: part}
	l.conn.client.TryProduce(l.conn.ctx, record, func(_ *kgo.Record, err error) {
		if err != nil && !errors.Is(err, kgo.ErrRecordTimeout) && !errors.Is(err, kgo.ErrMaxBuffered) {
			l.conn.fail(err)
		}
		done()
	})
}

// Refusal is the error for one message that cannot be read. The link goes on.
type Refusal struct{ error }

// Receive waits for a message. Any error but a *Refusal is final, and may be a *Denied.
func (l *Link) Receive(ctx context.Context) (*Message, error) {
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.ctx.Done():
			return nil, l.topic.classify(context.Cause(l.ctx), l.conn.partBytes)
		case part := <-l.parts:
			if time.Since(l.swept) > watchPeriod {
				l.swept = time.Now()
				l.joiner.Sweep()
			}
			if msg, err := l.joiner.Add(part); err != nil {
				return nil, &Refusal{err}
			} else if msg != nil {
				return msg, nil
			}
		}
	}
}

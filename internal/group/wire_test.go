package group

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"ingest/checkpoint"
)

func wireBatch(payload int) Message {
	at := time.Unix(1e9, 5).UTC()
	r := checkpoint.Range{Topic: "events", TopicID: "id", Generation: "g", Partition: 3, Base: checkpoint.None, End: checkpoint.Position{Next: 9, Epoch: 2}, EventTime: at, Read: at}
	return Message{From: "a", Batch: &Batch{ID: 7, Ranges: []checkpoint.Range{r}, Written: at, Age: time.Second, Urgent: true, Payload: bytes.Repeat([]byte{1, 2, 3}, payload)[:payload]}}
}

func wireNews(partition int32) Message {
	offsets := checkpoint.Offsets{"events": {ID: "id", Generation: "g", Positions: map[int32]checkpoint.Position{partition: {}, 1: {Next: 4, Epoch: checkpoint.NoEpoch}}}}
	return Message{From: "b", News: &News{Table: View{5, offsets, "layout", "mark", "times"}, Took: 1, Every: 2, Since: 3, Holds: []uint64{7}, Full: true, Hello: true, Goodbye: true}}
}

func partsOf(t testing.TB, msg Message, id uint64, size int) [][]byte {
	t.Helper()
	parts, err := Split(msg, id, size)
	if err != nil {
		t.Fatal(err)
	}
	return parts
}

func rawPart(id uint64, index, count uint32, body []byte) []byte {
	head := binary.BigEndian.AppendUint64([]byte{wireVersion}, id)
	return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(head, index), count), body...)
}

// joinAll returns the messages that parts complete.
func joinAll(t *testing.T, j *Joiner, parts ...[]byte) (out []Message) {
	t.Helper()
	for _, part := range parts {
		if msg, err := j.Add(part); err != nil {
			t.Fatal(err)
		} else if msg != nil {
			out = append(out, *msg)
		}
	}
	return out
}

func TestMessagesSurviveAnyPartSize(t *testing.T) {
	for _, msg := range []Message{wireBatch(1), wireBatch(5000), wireNews(0), {From: "probe", Batch: &Batch{}}} {
		whole := len(partsOf(t, msg, 1, 1<<20)[0])
		for _, size := range []int{headerBytes + 1, 100, 1 << 10, whole - 1, whole, whole + 1} {
			parts := partsOf(t, msg, 1, size)
			if slices.ContainsFunc(parts, func(part []byte) bool { return len(part) > size }) || (len(parts) == 1) != (size >= whole) {
				t.Errorf("%d bytes in parts of %d: got %d, the first of %d", whole, size, len(parts), len(parts[0]))
			}
			var j Joiner
			if got := joinAll(t, &j, parts...); !reflect.DeepEqual(got, []Message{msg}) || j.bytes != 0 || len(j.unfinished) != 0 {
				t.Errorf("parts of %d: got %+v, want %+v, and %d bytes are kept", size, got, msg, j.bytes)
			}
		}
	}
}

func TestPartsComeInAnyOrderTwiceOrNever(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		batch, news := partsOf(t, wireBatch(900), 1, 100), partsOf(t, wireNews(0), 2, 100)
		parts := slices.Concat(batch, news, batch[1:], news[:3], partsOf(t, wireBatch(800), 3, 100)[1:])
		random.Shuffle(len(parts), func(a, b int) { parts[a], parts[b] = parts[b], parts[a] })
		got := joinAll(t, new(Joiner), parts...)
		slices.SortFunc(got, func(a, b Message) int { return strings.Compare(a.From, b.From) })
		if !reflect.DeepEqual(got, []Message{wireBatch(900), wireNews(0)}) {
			t.Fatalf("got %+v", got)
		}
	}
}

func TestJoinerKeepsNoneOfItsInput(t *testing.T) {
	var j Joiner
	var got []Message
	for _, part := range partsOf(t, wireBatch(900), 1, 100) {
		got = append(got, joinAll(t, &j, part)...)
		clear(part)
	}
	if !reflect.DeepEqual(got, []Message{wireBatch(900)}) {
		t.Errorf("got %+v", got)
	}
}

func TestSplitRefusesAHugeBatch(t *testing.T) {
	_, err := Split(Message{Batch: &Batch{Payload: make([]byte, maxMessageBytes+1)}}, 1, 1<<20)
	if err == nil || !strings.Contains(err.Error(), "shorten checkpoint.interval") {
		t.Errorf("got %v", err)
	}
}

func TestANewerVersionAsksForAnUpgrade(t *testing.T) {
	// Nothing but the first byte is sure to stay as it is.
	if _, err := new(Joiner).Add([]byte{wireVersion + 1}); err == nil || !strings.Contains(err.Error(), "upgrade this member") {
		t.Errorf("got %v", err)
	}
}

func TestUnknownFieldsAreIgnored(t *testing.T) {
	type batch struct {
		ID    uint64
		Later []string
	}
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(struct{ Batch batch }{batch{7, []string{"x"}}}); err != nil {
		t.Fatal(err)
	}
	if got := joinAll(t, new(Joiner), rawPart(1, 0, 1, body.Bytes())); !reflect.DeepEqual(got, []Message{{Batch: &Batch{ID: 7}}}) {
		t.Errorf("got %+v", got)
	}
}

func TestGarbageIsRefused(t *testing.T) {
	one := func(msg Message) []byte { return partsOf(t, msg, 9, 1<<20)[0] }
	inPartition := func(p int32) []byte {
		msg := wireBatch(1)
		msg.Batch.Ranges[0].Partition = p
		return one(msg)
	}
	good, begun := one(wireBatch(1)), partsOf(t, wireBatch(900), 1, 600)
	for name, part := range map[string][]byte{
		"empty":                        nil,
		"a header alone":               good[:headerBytes],
		"version 0":                    append([]byte{0}, good[1:]...),
		"cut short":                    good[:len(good)-1],
		"not gob":                      rawPart(9, 0, 1, []byte(`{"from":"a"}`)),
		"no parts":                     rawPart(9, 0, 0, []byte{1}),
		"an index beyond the count":    rawPart(9, 2, 2, []byte{1}),
		"another count":                rawPart(1, 1, 1000, []byte{1}),
		"neither batch nor news":       one(Message{From: "a"}),
		"both":                         one(Message{Batch: wireBatch(1).Batch, News: wireNews(0).News}),
		"a negative partition":         inPartition(-1),
		"a huge partition":             inPartition(maxPartitions),
		"news of a negative partition": one(wireNews(-1)),
		"news of a huge partition":     one(wireNews(maxPartitions)),
	} {
		var j Joiner
		joinAll(t, &j, begun[0])
		if msg, err := j.Add(part); msg != nil || !errors.Is(err, errDamaged) {
			t.Errorf("%s: got %+v, %v", name, msg, err)
		}
		if len(joinAll(t, &j, begun[1:]...)) != 1 {
			t.Errorf("%s: it took another message with it", name)
		}
	}
}

func TestJoinerForgetsTheOldest(t *testing.T) {
	parts := partsOf(t, wireBatch(900), 0, 600)
	for name, c := range map[string]struct {
		between  func(*testing.T, *Joiner)
		survives bool
	}{
		"one sweep":  {func(_ *testing.T, j *Joiner) { j.Sweep() }, true},
		"two sweeps": {func(_ *testing.T, j *Joiner) { j.Sweep(); j.Sweep() }, false},
		"too many messages": {func(t *testing.T, j *Joiner) {
			for id := range uint64(maxUnfinished) {
				joinAll(t, j, rawPart(id+1, 0, 1<<31, []byte{1}))
			}
			if len(j.unfinished) != maxUnfinished || j.bytes != maxUnfinished*minPartBytes {
				t.Errorf("it keeps %d messages, which count for %d bytes", len(j.unfinished), j.bytes)
			}
		}, false},
		"too many bytes": {func(t *testing.T, j *Joiner) {
			if testing.Short() {
				t.Skip("it takes 512 MiB")
			}
			part := rawPart(1, 0, 1<<31, make([]byte, 16<<20))
			for index := range uint32(maxMessageBytes/(16<<20) + 2) {
				binary.BigEndian.PutUint32(part[9:], index)
				if joinAll(t, j, part); j.bytes > maxMessageBytes {
					t.Fatalf("it keeps %d bytes", j.bytes)
				}
			}
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var j Joiner
			joinAll(t, &j, parts[0])
			c.between(t, &j)
			if survived := len(joinAll(t, &j, parts[1:]...)) == 1; survived != c.survives {
				t.Errorf("survived: %t", survived)
			}
		})
	}
}

// Whatever a Joiner lets through, a member can take in and pass on.
func FuzzJoiner(f *testing.F) {
	for _, msg := range []Message{wireBatch(10), wireNews(0)} {
		whole := partsOf(f, msg, 1, 1<<20)[0]
		halves := partsOf(f, msg, 1, len(whole)*2/3)
		f.Add(whole, whole)
		f.Add(halves[1], halves[0])
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var j Joiner
		for _, part := range [][]byte{first, second} {
			msg, err := j.Add(part)
			if msg == nil {
				continue
			} else if err != nil || (msg.Batch == nil) == (msg.News == nil) {
				t.Fatalf("got %+v, %v", msg, err)
			}
			for _, committer := range []string{"self", msg.From} {
				now := time.Unix(1e9, 0)
				m := NewMember[int](Config{Topics: []string{"events"}, Schedule: Schedule{now, time.Second}, Heartbeat: time.Second, Recheck: time.Minute, Room: func() int64 { return 1 << 20 }}, View{}, now)
				m.SetRoster(Roster{Self: "self", Committer: committer, Members: 2, Readers: 2})
				m.Link(true, nil)
				m.Receive(*msg, 0, now)
				m.Messages(now, nil)
				m.Task(now)
				grid, _ := m.Schedule()
				grid.Next(now)
				_ = m.View().Offsets.String()
			}
		}
	})
}

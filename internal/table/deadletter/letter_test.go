package deadletter_test

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/record"
	"ingest/internal/table/deadletter"
	"ingest/internal/testkit"
	"ingest/internal/testkit/committest"
	"ingest/internal/testkit/tabletest"
)

func secretRecord() *record.Record {
	r := recordAt(1)
	r.Key, r.Value = []byte("secret"), []byte(`{"id":"x","email":"secret"}`)
	r.Headers = []record.Header{{Key: "from", Value: []byte("secret")}, {Key: "trace", Value: []byte("7")}}
	return r
}

// oddLetters have each mix of null and empty, which Kafka tells apart.
func oddLetters() []deadletter.Letter {
	null, empty := recordAt(2), recordAt(3)
	null.Value, null.Headers = nil, []record.Header{{Key: "a"}, {Key: "a", Value: []byte{}}}
	empty.Key, empty.Value, empty.Partition = []byte{}, []byte{}, 4
	return []deadletter.Letter{letterOf(secretRecord()), letterOf(null), letterOf(empty)}
}

func TestALetterOutlivesItsRecordsMemory(t *testing.T) {
	r := secretRecord()
	letter := letterOf(r)
	for _, reused := range [][]byte{r.Key, r.Value, r.Headers[0].Value} {
		clear(reused)
	}
	require.Equal(t, secretRecord(), letter.Record())
}

func TestWhatIsWithheldIsNotStored(t *testing.T) {
	const (
		cut      = " (dropped fields are cut from the value)"
		withheld = " (the value is withheld, as it may hold dropped fields)"
		both     = " (the key is withheld) (headers are withheld)"
	)
	for name, c := range map[string]struct {
		reject record.Reject
		note   string
	}{
		"cut":      {record.Reject{Message: "bad", Value: []byte(`{"id":"x"}`)}, cut},
		"withheld": {record.Reject{Message: "bad", Withheld: true}, withheld},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			whole := deadletter.NewLetter(secretRecord(), committest.TopicID, c.reject)
			f.store(whole.Keeping(false, func(name string) bool { return name == "trace" }))
			require.Equal(t, secretRecord().Headers, whole.Record().Headers, "Keeping changes only its copy")

			type header struct {
				Key   string
				Value []byte
			}
			type row struct {
				Key     []byte   `json:"_kafka_key"`
				Headers []header `json:"_kafka_headers"`
				Value   []byte
				Error   string
			}
			require.Equal(t, []row{{nil, []header{{"trace", []byte("7")}}, c.reject.Value, "bad" + both + c.note}}, tabletest.Rows[row](f.letters))

			// A replay learns from the stored row what it must fetch from Kafka.
			read := f.read(testkit.Must(f.queue.Pending(t.Context(), nil)))[0]
			key, headers := read.Lacks()
			require.Equal(t, []bool{true, true, c.note == cut, c.note == withheld}, []bool{key, headers, read.Cut(), read.Withheld()})
		})
	}
}

func TestALetterLacksOnlyWhatItsRecordHad(t *testing.T) {
	tombstone := recordAt(1)
	tombstone.Value = nil
	for _, letter := range []deadletter.Letter{
		letterOf(tombstone).Keeping(false, func(string) bool { return false }),
		letterOf(secretRecord()).Keeping(true, func(string) bool { return true }),
	} {
		key, headers := letter.Lacks()
		require.False(t, key || headers || letter.Cut() || letter.Withheld())
	}
}

func TestLettersCrossTheWireUnchanged(t *testing.T) {
	letters, skipped := oddLetters(), deadletter.Skipped{}
	for _, letter := range letters {
		skipped.Add(letter.Record())
	}
	var wire bytes.Buffer
	require.NoError(t, gob.NewEncoder(&wire).Encode(deadletter.Pack(letters, skipped)))
	var arrived deadletter.Packed
	require.NoError(t, gob.NewDecoder(&wire).Decode(&arrived))
	gotLetters, gotSkipped := arrived.Unpack()
	require.Equal(t, letters, gotLetters)
	require.Equal(t, skipped, gotSkipped)
}

func TestCausesGroupByReasonAndField(t *testing.T) {
	var causes deadletter.Causes
	mismatch := func(offset int64, field string) {
		reject := record.Reject{Reason: "type_mismatch", Message: fmt.Sprintf("field %q: not a long", field)}
		causes.Add(deadletter.NewLetter(recordAt(offset), committest.TopicID, reject))
	}
	causes.Add(lettersAt(1)[0])
	for _, offset := range []int64{5, 9, 3} {
		mismatch(offset, `a"b`)
	}
	require.Len(t, causes, 2)
	require.Equal(t, deadletter.Cause{
		Reason: "type_mismatch", Field: `a"b`, Count: 3, First: time.Unix(3, 0).UTC(), Last: time.Unix(9, 0).UTC(),
		Example: deadletter.Example{Topic: committest.Topic, Offset: 9, Error: `field "a\"b": not a long`, Value: "bad 9"},
	}, causes[0])

	// Records can invent fields without end.
	for i := range 300 {
		mismatch(0, fmt.Sprint("field", i))
	}
	require.Len(t, causes, 101)
	require.EqualValues(t, 304, causes.Count())
	require.Empty(t, causes[0].Field)
}

package registry

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"ingest/internal/record"
)

var reference sr.ConfluentHeader

// referenceID is sr's reading, less the numbers that are negative to a registry.
func referenceID(b []byte) (id string, rest []byte, ok bool) {
	number, id, rest, err := reference.DecodeIDOrGUID(b)
	if id == "" {
		id = strconv.Itoa(number)
	}
	return id, rest, err == nil && number <= math.MaxInt32
}

// agree compares a key's and a value's frame with sr's, and reports whether they are whole.
func agree(t *testing.T, data, header []byte) bool {
	id, indexes, inHeader := referenceID(header)
	payload, framed := data, inHeader
	if !inHeader {
		id, indexes, framed = referenceID(data)
		payload = indexes
	}
	path, message, err := reference.DecodeIndex(indexes, 100)
	if inHeader {
		if message = data; len(indexes) == 0 {
			path, err = []int{0}, nil
		}
	}
	whole := framed && err == nil && !slices.ContainsFunc(path, func(i int) bool { return i < 0 || i > math.MaxInt32 })

	for key, r := range map[bool]*record.Record{
		false: {Value: data, Headers: []record.Header{{Key: "__value_schema_id", Value: header}}},
		true:  {Key: data, Headers: []record.Header{{Key: "__key_schema_id", Value: header}}},
	} {
		frame, ok := Unframe(r, key)
		if require.Equal(t, framed, ok, "%x %x", data, header); !ok {
			continue
		}
		require.Equal(t, id, frame.ID.String())
		require.Equal(t, payload, frame.Payload)
		gotPath, gotMessage, ok := frame.Message(nil)
		if require.Equal(t, whole, ok, "%x %x", data, header); ok {
			require.Equal(t, path, gotPath)
			require.Equal(t, message, gotMessage)
		}
	}
	return whole
}

// randomFrame has sr write a frame, in a prefix or in a header.
func randomFrame(t testing.TB, g *rand.Rand) (data, header []byte) {
	random := func(n int) (b []byte) {
		for range n {
			b = append(b, byte(g.Uint32()))
		}
		return b
	}
	path := make([]int, []int{1, 1, 2, 5, 100}[g.IntN(5)])
	for i := range path {
		path[i] = int(g.Int32() >> g.IntN(40))
	}
	header, err := reference.AppendEncode(nil, int(g.Int32()>>g.IntN(32)), path)
	if g.IntN(2) == 0 {
		header, err = reference.AppendEncodeGUID(nil, uuid.UUID(random(16)).String(), path)
	}
	require.NoError(t, err)
	if data = random(g.IntN(20)); g.IntN(2) == 0 {
		return append(header, data...), nil
	}
	return data, header
}

func TestFramesAgreeWithFranzGo(t *testing.T) {
	g := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		data, header := randomFrame(t, g)
		require.True(t, agree(t, data, header))
		agree(t, data[:g.IntN(len(data)+1)], header[:g.IntN(len(header)+1)])
		for _, b := range [][]byte{data, header} {
			if len(b) > 0 {
				b[g.IntN(min(len(b), 24))] ^= 1 << g.IntN(8)
			}
		}
		agree(t, data, header)
	}
}

func FuzzFrame(f *testing.F) {
	g := rand.New(rand.NewPCG(3, 4))
	for range 10 {
		data, header := randomFrame(f, g)
		f.Add(data, header)
	}
	f.Fuzz(func(t *testing.T, data, header []byte) { agree(t, data, header) })
}

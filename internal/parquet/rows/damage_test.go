package rows

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	parquetgo "github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"
)

const sampleRows = 40

// sample returns a small file with nested columns of many types.
func sample(t testing.TB, m *model) (*iceberg.Schema, []byte) {
	root := &iceberg.StructType{FieldList: slices.Concat(m.fields(0), m.fields(0), m.fields(0))}
	rows := make([]any, sampleRows)
	for i := range rows {
		rows[i] = m.value(iceberg.NestedField{Type: root, Required: true})
	}
	s := iceberg.NewSchema(0, root.FieldList...)
	return s, toParquet(t, toRecord(t, s, rows), parquet.WithStats(false))
}

// scanDamaged checks that a damaged sample gives either an error, which it returns, or the right number of usable rows.
func scanDamaged(t *testing.T, s *iceberg.Schema, data []byte) error {
	fs, read := newFS(), 0
	err := Scan(t.Context(), Config{FS: fs, Schema: s}, []iceberg.DataFile{fs.add(t, data, sampleRows)}, func(_ int, b *Batch) error {
		for i := range b.Len() {
			b.Pack(nil, i)
		}
		read += int(b.Record().NumRows())
		return nil
	})
	require.Zero(t, fs.open.Load(), "files left open")
	if err == nil {
		require.Equal(t, sampleRows, read)
	}
	return err
}

func TestDamageIsAnErrorOrGoesUnseen(t *testing.T) {
	m := &model{Rand: rand.New(rand.NewPCG(7, 7))}
	s, data := sample(t, m)
	refused := 0
	for range 3000 {
		damaged := slices.Clone(data)
		damaged[m.IntN(len(data))] = byte(m.Uint32())
		if scanDamaged(t, s, damaged) != nil {
			refused++
		}
	}
	require.Greater(t, refused, 500)
	require.ErrorContains(t, scanDamaged(t, s, data[:len(data)-1]), "cut short")
}

func FuzzDamage(f *testing.F) {
	s, data := sample(f, &model{Rand: rand.New(rand.NewPCG(7, 7))})
	f.Add(uint16(0), []byte{})
	f.Add(uint16(len(data)-100), []byte{0xff, 0xff})
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		damaged := slices.Clone(data)
		copy(damaged[int(at)%len(data):], patch)
		_ = scanDamaged(t, s, damaged)
	})
}

func TestAPageThatFailsItsChecksumIsRefused(t *testing.T) {
	type row struct {
		C string `parquet:"c,plain,id(1)"`
	}
	var out bytes.Buffer
	require.NoError(t, parquetgo.Write(&out, []row{{"right"}}, parquetgo.DataPageStatistics(false)))
	data := bytes.Replace(out.Bytes(), []byte("\x05\x00\x00\x00right"), []byte("\x05\x00\x00\x00wrong"), 1)
	fs := newFS()
	_, err := scanLines(t, Config{FS: fs, Schema: parse(t, column("string"))}, fs.add(t, data, 1))
	require.ErrorContains(t, err, "checksum")

	// This is one reason why arrow-go's reader is not used.
	read, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	require.NoError(t, err)
	require.Equal(t, "wrong", read.Column(0).Data().Chunk(0).ValueStr(0))
}

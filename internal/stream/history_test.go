package stream

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAJavaKeyIsReadRightAfterARestart(t *testing.T) {
	t.Parallel()
	w, settings := newWorld(t, 1), []string{"mode: upsert", "key: id"}
	small, large := pump{1234, "n", "a"}, pump{825373492, "n", "b"}
	w.send(keyAndValue("\x00\x00\x04\xd2", small.String()), keyAndValue("1234", large.String()))
	w.mustCatchUp(settings...)
	w.send(keyAndValue("1234", ""))
	w.mustCatchUp(settings...)
	w.assertPumps(small)
}

func TestKeyFormatSettlesAKeyThatCanBeReadBothWays(t *testing.T) {
	t.Parallel()
	small, large := pump{1234, "n", "a"}, pump{825373492, "n", "b"}
	for format, stays := range map[string]pump{"integer": small, "json": large} {
		w, settings := newWorld(t, 1), []string{"mode: upsert", "key: id"}
		w.send(&kgo.Record{Value: []byte(small.String())}, &kgo.Record{Value: []byte(large.String())}, keyAndValue("1234", ""))
		_, err := w.catchUp(w.config(settings...))
		w.assertHalt(err, "offset 2", "`key_format`", format)
		w.assertPumps(small, large)
		w.mustCatchUp(append(settings, "key_format: "+format)...)
		w.assertPumps(stays)
	}
}

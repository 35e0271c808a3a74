package stream

import (
	"encoding/binary"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"ingest/internal/config"
	"ingest/internal/daemon/health"
)

func TestRegistryOutagePausesAndLosesNothing(t *testing.T) {
	w, registry := newWorld(t, 1), srfake.New()
	defer registry.Close()
	const head = `{"type":"record","name":"Pump","fields":[{"name":"id","type":"long"}`
	registry.SeedSchema("pumps-value", 1, 1, sr.Schema{Schema: head + `]}`})
	registry.SeedSchema("pumps-value", 2, 2, sr.Schema{Schema: head + `,{"name":"on","type":"boolean"}]}`})
	produce := func(schema byte, rest ...byte) {
		w.send(&kgo.Record{Value: append(binary.AppendVarint([]byte{0, 0, 0, 0, schema}, int64(w.nextID)), rest...)})
		w.good, w.nextID = append(w.good, w.nextID), w.nextID+1
	}
	cfg := w.config("format: avro", "schema_file: none")
	cfg.SchemaFile, cfg.Registry = "", config.Registry{URLs: []string{registry.URL()}}
	produce(1)
	r := w.start(cfg, "a")
	w.eventually("the first row is in", func() bool { return r.Progress().Rows == 1 })

	registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	produce(1)
	w.eventually("a known schema needs no registry", func() bool { return r.Progress().Rows == 2 })
	produce(2, 1)
	produce(1)
	r.await(health.Retrying)
	require.EqualValues(t, 2, r.Progress().Rows)

	registry.ClearInterceptors()
	w.awaitNoLag()
	r.finish()
	w.assertExact()
	require.Zero(t, r.Progress().DeadLetters)
	_, added := w.meta().CurrentSchema().FindFieldByName("on")
	require.True(t, added)
}

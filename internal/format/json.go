package format

import (
	"context"

	"github.com/apache/iceberg-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
	"ingest/internal/decode"
	"ingest/internal/decode/json"
	"ingest/internal/registry"
)

type jsonValues struct{}

func newJSON(config.Table, *registry.Client) values { return jsonValues{} }

func (jsonValues) infer(_ context.Context, declared *iceberg.Schema, _ decode.Options, sample []*kgo.Record) (*iceberg.Schema, error) {
	return json.Infer(declared, sample), nil
}

func (jsonValues) decoder(schema *iceberg.Schema, opts decode.Options) (decode.ContextDecoder, error) {
	d, err := json.New(schema, opts)
	return plain{d}, err
}

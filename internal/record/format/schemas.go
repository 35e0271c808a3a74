package format

import (
	"context"
	"fmt"
	"os"
	"slices"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/avro"
	"ingest/internal/record/decode"
	"ingest/internal/record/protobuf"
	"ingest/internal/record/registry"
)

// part holds the format settings for one part of a record: its value or its key.
type part struct {
	key                   bool
	format, file, message string
}

func keyPart(cfg config.Table, format string) part {
	return part{key: true, format: format, file: cfg.KeySchemaFile, message: cfg.KeyMessage}
}

func (p part) String() string {
	if p.key {
		return "key"
	}
	return "value"
}

// setting returns the name of one of the part's settings.
func (p part) setting(name string) string {
	if p.key {
		return "key_" + name
	}
	return name
}

func (p part) of(r *record.Record) []byte {
	if p.key {
		return r.Key
	}
	return r.Value
}

var formatNames = map[string]string{config.JSON: "JSON", config.Avro: "Avro", config.Protobuf: "Protobuf"}

var errTombstone = decode.Refuse(decode.Tombstone, "the value is null, expected a record")

// newSource finds the schemas of an Avro or Protobuf part.
func newSource(p part, client *registry.Client) (decode.Source, error) {
	if p.file == "" {
		cache := registry.NewCache(client, p.compile)
		return func(ctx context.Context) decode.Resolver {
			return (&framed{part: p, ctx: ctx, cache: cache}).resolve
		}, nil
	}
	w, err := p.load()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.setting("schema_file"), err)
	}
	return p.only(w), nil
}

// only returns a source that reads the part with the schema w, and refuses null as a tombstone.
func (p part) only(w decode.Writer) decode.Source {
	resolve := func(r *record.Record) (decode.Writer, []byte, error) {
		if p.of(r) == nil {
			return nil, nil, errTombstone
		}
		return w, p.of(r), nil
	}
	return func(context.Context) decode.Resolver { return resolve }
}

func (p part) load() (decode.Writer, error) {
	if p.format == config.Protobuf {
		return protobuf.Load(p.file, p.message)
	}
	text, err := os.ReadFile(p.file)
	if err != nil {
		return nil, err
	}
	return avro.Compile(string(text))
}

// registered is a compiled schema from the registry. One of its fields is set.
type registered struct {
	avro     *avro.Schema
	protobuf *protobuf.File
}

func (p part) compile(s *registry.Schema) (r registered, err error) {
	var texts []string
	imports := map[string]string{}
	for _, reference := range s.References {
		texts, imports[reference.Name] = append(texts, reference.Text), reference.Text
	}
	switch {
	case s.Type != p.format:
		err = p.registeredAs(s.Type)
	case s.Type == registry.Avro:
		if r.avro, err = avro.Compile(s.Text, texts...); err == nil {
			r.avro = r.avro.Framed()
		}
	default:
		r.protobuf, err = protobuf.Compile(s.Text, imports)
	}
	return r, err
}

func (p part) registeredAs(format string) error {
	return decode.Refuse(decode.WrongFormat, "the %s is not %s: it is registry-framed %s; set `%s: %s`",
		p, formatNames[p.format], formatNames[format], p.setting("format"), format)
}

// framed finds the registry schemas for one batch. It remembers the last, as most records have the schema of the one
// before.
type framed struct {
	part
	ctx   context.Context
	cache *registry.Cache[registered]

	id     registry.ID
	schema registered
	path   []int
	writer decode.Writer // of the message at path
}

func (f *framed) resolve(r *record.Record) (_ decode.Writer, payload []byte, err error) {
	frame, ok := registry.Unframe(r, f.key)
	switch data := f.of(r); {
	case data == nil, len(data) == 0 && !ok:
		return nil, nil, errTombstone
	case !ok:
		return nil, nil, f.unframed(data)
	case frame.ID != f.id || f.schema == registered{}:
		f.id, f.writer = frame.ID, nil
		if f.schema, err = f.cache.Get(f.ctx, frame.ID, r.Timestamp); err != nil {
			return nil, nil, err
		}
	}
	if f.schema.avro != nil {
		return f.schema.avro, frame.Payload, nil
	}
	var buf [8]int
	path, payload, ok := frame.Message(buf[:0])
	if !ok {
		return nil, nil, decode.Refuse(decode.Malformed, "the %s has no valid message indexes after its schema's ID", f.part)
	}
	if f.writer == nil || !slices.Equal(path, f.path) {
		f.path = append(f.path[:0], path...)
		if f.writer, err = f.schema.protobuf.Message(f.path); err != nil {
			f.writer = nil
			return nil, nil, decode.Refuse(decode.Malformed, "schema %s: %v", frame.ID, err)
		}
	}
	return f.writer, payload, nil
}

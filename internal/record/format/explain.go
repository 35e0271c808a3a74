package format

import (
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"ingest/internal/config"
	"ingest/internal/record"
	"ingest/internal/record/decode"
	"ingest/internal/record/registry"
)

// unframed returns the refusal of data that lacks the schema registry's ID.
func (p part) unframed(data []byte) error {
	hint := fmt.Sprintf("if it is bare %s, set `%s`", formatNames[p.format], p.setting("schema_file"))
	if looks := decode.Looks(data); looks != "" {
		hint = "it looks like " + strings.ReplaceAll(looks, "`format", "`"+p.setting("format"))
	} else if isText(data) {
		hint = fmt.Sprintf("it looks like plain text; set `%s: raw`", p.setting("format"))
	}
	return decode.Refuse(decode.WrongFormat, "the %s has no schema ID, in a prefix or a header: %s", p, hint)
}

func isText(data []byte) bool {
	isControl := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }
	return utf8.Valid(data) && !strings.ContainsFunc(string(data), isControl)
}

// explaining wraps a decoder, and rewords the rejects of values that seem to be in another format, such as Avro in a
// table of JSON.
type explaining struct {
	record.Decoder
	*Format
}

func (e explaining) Decode(ctx context.Context, records []*record.Record) (record.Changes, error) {
	result, err := e.Decoder.Decode(ctx, records)
	if e.cfg.Format != config.JSON && e.cfg.SchemaFile == "" {
		return result, err // the registry has said what each value is
	}
	for i := range result.Rejects {
		reject := &result.Rejects[i]
		switch reject.Reason {
		case decode.WrongFormat.String(), decode.InvalidJSON.String(), decode.Malformed.String():
		case decode.InvalidUTF8.String():
			if e.cfg.Format == config.JSON {
				continue
			}
		default:
			continue
		}
		if message := e.otherFormat(ctx, records[reject.Index]); message != "" {
			if e.cfg.SchemaFile != "" {
				// Bare records have no mark of their own, so one may only resemble another format.
				message += ". If not: " + reject.Message
			}
			reject.Reason, reject.Message = decode.WrongFormat.String(), message
		}
	}
	return result, err
}

// otherFormat returns a message that names the format an unreadable value seems to be in, or "". It may modify e, so
// each Decode calls it on its own copy.
func (e *explaining) otherFormat(ctx context.Context, r *record.Record) string {
	p := part{format: e.cfg.Format}
	looks := decode.Looks(r.Value)
	frame, isFramed := registry.Unframe(r, false)
	if isFramed && e.types != nil {
		format, err := e.types.Get(ctx, frame.ID, time.Time{})
		if decode.Outage(err) != nil {
			e.Format = &Format{cfg: e.cfg} // a better message is not worth waiting for twice
		}
		if err == nil && format != p.format {
			return p.registeredAs(format).Error()
		}
		if err == nil && format == config.JSON {
			return ""
		}
	}
	head := r.Value[:min(len(r.Value), 4)]
	switch inHeader := isFramed && len(frame.Payload) == len(r.Value); {
	case p.format == config.JSON && isFramed && isText(frame.Payload) && strings.HasPrefix(string(frame.Payload), "{"):
		return "" // framed JSON with a fault of its own
	case looks == "" && inHeader:
		looks = "Avro or Protobuf with its schema's ID in a header; set `format` and `schema_registry`, and no `schema_file`"
	case looks == "" && p.format == config.JSON && !isText(head) && !strings.ContainsAny(string(head), "{["):
		looks = "binary data; for Avro or Protobuf set `format` and `schema_file`, or else `format: raw`"
	case looks == "":
		return ""
	}
	name := formatNames[p.format]
	if e.cfg.SchemaFile != "" {
		name = "bare " + name
	}
	return fmt.Sprintf("the value is not %s: it looks like %s", name, looks)
}

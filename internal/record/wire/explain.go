package wire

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
	cause := fmt.Sprintf("the %s has no schema ID, in a prefix or a header: ", p)
	looks, remedy := decode.Looks(data)
	if looks == "" && IsText(data) {
		looks, remedy = "plain text", "set `format: raw`"
	} else if looks == "" {
		return decode.Refuse(decode.WrongFormat, "%sif it is bare %s, set `%s`", cause, Names[p.format], p.setting("schema_file"))
	}
	return decode.Advise(decode.WrongFormat, cause+"it looks like "+looks, strings.ReplaceAll(remedy, "`format", "`"+p.setting("format")))
}

// IsText reports whether data is UTF-8 without control characters, other than white space.
func IsText(data []byte) bool {
	isControl := func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }
	return utf8.Valid(data) && !strings.ContainsFunc(string(data), isControl)
}

// Explainer tells which other format an unreadable value seems to be in, such as Avro in a table of JSON. It serves one batch.
type Explainer struct {
	*Values
	registryDown bool // a better message is not worth waiting for twice
}

// Reword changes the reject of a record's value if that seems to be in another format.
func (e *Explainer) Reword(ctx context.Context, reject *record.Reject, r *record.Record) {
	switch reject.Reason {
	case decode.WrongFormat.String(), decode.InvalidJSON.String(), decode.Malformed.String():
	case decode.InvalidUTF8.String():
		if e.format == config.JSON {
			return
		}
	default:
		return
	}
	if e.format != config.JSON && e.file == "" {
		return // the registry has said what each value is
	}
	if other := e.OtherFormat(ctx, r); other != nil {
		message := other.Message
		if e.file != "" {
			// Bare records have no mark of their own, so one may only resemble another format.
			message += ". If not: " + reject.Message
		}
		reject.Reason, reject.Message = other.Reason.String(), message
	}
}

// OtherFormat returns a refusal that names the format of an unreadable value, or nil.
func (e *Explainer) OtherFormat(ctx context.Context, r *record.Record) *decode.Refusal {
	looks, remedy := decode.Looks(r.Value)
	frame, isFramed := registry.Unframe(r, false)
	if isFramed && e.Formats != nil && !e.registryDown {
		format, err := e.Formats.Get(ctx, frame.ID, time.Time{})
		if e.registryDown = decode.Outage(err) != nil; err == nil && format != e.format {
			return e.registeredAs(format)
		} else if err == nil && format == config.JSON {
			return nil
		}
	}
	head := r.Value[:min(len(r.Value), 4)]
	switch inHeader := isFramed && len(frame.Payload) == len(r.Value); {
	case e.format == config.JSON && isFramed && IsText(frame.Payload) && strings.HasPrefix(string(frame.Payload), "{"):
		return nil // framed JSON with a fault of its own
	case looks == "" && inHeader:
		looks, remedy = "Avro or Protobuf with its schema's ID in a header", "set `format` and `schema_registry`, and no `schema_file`"
	case looks == "" && e.format == config.JSON && !IsText(head) && !strings.ContainsAny(string(head), "{["):
		looks, remedy = "binary data", "for Avro or Protobuf set `format` and `schema_file`, or else `format: raw`"
	case looks == "":
		return nil
	}
	name := Names[e.format]
	if e.file != "" {
		name = "bare " + name
	}
	return decode.Advise(decode.WrongFormat, fmt.Sprintf("the value is not %s: it looks like %s", name, looks), remedy)
}

package config

import (
	"net/url"
	"slices"
	"strings"
)

// Values of Table.Format and Table.KeyFormat.
const (
	JSON     = "json"
	Avro     = "avro"
	Protobuf = "protobuf"
	Raw      = "raw"
	Integer  = "integer" // big-endian, as Java's serializers write numbers; only for keys
)

var formats = []string{JSON, Avro, Protobuf, Raw}

// Registry says how to reach the Schema Registry. Without URLs there is none.
type Registry struct {
	URLs               []string // of replicas; they hold no secret
	Username, Password string
	Token              string
	TLS                TLS
}

func (r Registry) String() string               { return strings.Join(r.URLs, ", ") }
func (r Registry) GoString() string             { return r.String() }
func (r Registry) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

func (d *decoder) registry(n *node) (r Registry) {
	if n.absent() {
		return r
	}
	if n.kind == scalar {
		d.registryURLs(&r, n)
		return r
	}
	d.block(n, keys{
		"url":      nil,
		"username": d.text(&r.Username),
		"password": d.secret(&r.Password),
		"token":    d.text(&r.Token),
		"tls":      nil,
	})
	d.together(n, "username", "password")
	d.tls(&r.TLS, n.get("tls"))
	if address := n.get("url"); !address.absent() {
		d.registryURLs(&r, address)
	} else {
		d.fail(address, "is required, as in http://localhost:8081")
	}
	if r.Token != "" && r.Username != "" {
		d.fail(n.get("token"), "cannot be used with a username; remove one of them")
	}
	if r.TLS.Enabled && slices.ContainsFunc(r.URLs, func(u string) bool { return strings.HasPrefix(u, "http:") }) {
		d.fail(n.get("url"), "must start with https:// when tls is set")
	}
	return r
}

// registryURLs moves a user and password out of the URLs, and quotes none in a message.
func (d *decoder) registryURLs(r *Registry, n *node) {
	items, _ := d.items(n)
	for _, item := range items {
		u, err := url.Parse(item.text)
		if err != nil || !isHTTP(item.text) || u.RawQuery+u.Fragment != "" || strings.Contains(u.Path, "@") {
			d.fail(n, "is not an http:// or https:// URL without a query; give a login as username and password")
			return
		}
		if u.User != nil && r.Username == "" {
			r.Username = u.User.Username()
			r.Password, _ = u.User.Password()
		}
		u.User = nil
		r.URLs = append(r.URLs, u.String())
	}
}

// checkFormats requires a source of schemas for each format that needs one.
func (d *decoder) checkFormats(t Table, entry *node) {
	for _, part := range []struct{ prefix, format, file, message string }{
		{"", t.Format, t.SchemaFile, t.Message},
		{"key_", t.KeyFormat, t.KeySchemaFile, t.KeyMessage},
	} {
		format, file, message := part.prefix+"format", part.prefix+"schema_file", part.prefix+"message"
		switch typed := part.format == Avro || part.format == Protobuf; {
		case typed && part.file == "" && !d.hasRegistry:
			d.fail(entry.get(format), "%s needs schema_registry.url, or %s", part.format, file)
		case !typed && part.file != "":
			d.fail(entry.get(file), "is used only with %s avro or protobuf", format)
		case part.message != "" && (part.format != Protobuf || part.file == ""):
			d.fail(entry.get(message), "is used only with %s protobuf and %s", format, file)
		}
	}
}

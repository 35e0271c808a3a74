// Package registry reads schemas from a Confluent-compatible Schema Registry.
//
// It tells two kinds of failure apart. A *decode.Refusal is the registry's definite answer about a schema, and makes
// the record a dead letter. Anything else is an outage, which says nothing about the record.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"ingest/internal/config"
	"ingest/internal/kafka"
	"ingest/internal/record/decode"
	"ingest/internal/retry"
)

// The values of Schema.Type, which are also those of a table's format.
const (
	Avro     = config.Avro
	Protobuf = config.Protobuf
	JSON     = config.JSON
)

// Limits on one schema with all that it refers to.
const (
	maxReferences = 1000
	maxSchemaSize = 16 << 20
)

// Schema is a registered schema.
type Schema struct {
	Type string
	Text string
	// References has every schema that Text needs, directly or not. Each comes after those that it needs itself.
	References []Reference
}

// Reference is a schema under the name by which another refers to it.
type Reference struct{ Name, Text string }

func (s *Schema) size() int {
	n := len(s.Text)
	for _, r := range s.References {
		n += len(r.Text)
	}
	return n
}

// Client talks to one registry. It is safe for concurrent use.
type Client struct {
	cfg      config.Registry
	replicas []*sr.Client
	// lag is how long a new schema may take to reach every replica.
	lag time.Duration
}

// New returns a client that has not connected yet.
func New(cfg config.Registry) (*Client, error) {
	tlsConfig, err := kafka.NewTLSConfig("schema_registry.tls", cfg.TLS)
	if err != nil {
		return nil, err
	}
	// Requests are rare, so no connection is kept and there is nothing to close.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	httpClient := &http.Client{Transport: limitedTransport{transport}, Timeout: 10 * time.Second}
	opts := []sr.ClientOpt{sr.UserAgent("ingest"), sr.HTTPClient(httpClient)}
	if cfg.Username != "" {
		opts = append(opts, sr.BasicAuth(cfg.Username, cfg.Password))
	}
	if cfg.Token != "" {
		opts = append(opts, sr.BearerToken(cfg.Token))
	}
	c := &Client{cfg: cfg, lag: 10 * time.Second}
	// sr moves to its next URL only if it cannot connect, and not on a 503.
	for _, address := range cfg.URLs {
		replica, err := sr.NewClient(append(opts, sr.URLs(address))...)
		if err != nil {
			return nil, err
		}
		c.replicas = append(c.replicas, replica)
	}
	return c, nil
}

// limitedTransport limits the size of answers, which sr reads whole.
type limitedTransport struct{ http.RoundTripper }

func (b limitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := b.RoundTripper.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, 4*maxSchemaSize)
	}
	return response, err
}

var errNotFound = errors.New("not found")

// tryReplicas tries each replica until one has the answer. It gives errNotFound only
// if that is what all of them say.
func (c *Client) tryReplicas(request func(*sr.Client) error) error {
	outcome := errNotFound
	for i, replica := range c.replicas {
		err := request(replica)
		if err == nil {
			return nil
		}
		if !errors.Is(err, errNotFound) && (!is404(err) || isBare404(err)) {
			outcome = c.outageError(c.cfg.URLs[i], err)
		}
	}
	return outcome
}

func is404(err error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.StatusCode == http.StatusNotFound
}

// isBare404 reports a 404 that does not name what is missing. It is a proxy's
// or another service's, or that of a registry without GUIDs.
func isBare404(err error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	return ok && answer.StatusCode == http.StatusNotFound && answer.ErrorCode/100 != http.StatusNotFound
}

// outageError returns the error for an outage. It leaves out the body of the response, which may echo credentials.
func (c *Client) outageError(address string, err error) error {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		if failed, ok := errors.AsType[*url.Error](err); ok {
			return fmt.Errorf("cannot reach the schema registry at %s: %w", address, failed.Err)
		}
		return fmt.Errorf("%s does not answer like a schema registry; check schema_registry.url: %w", address, err)
	}
	remedy := ""
	switch answer.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		remedy = "; check schema_registry's username and password or token, and that they may read schemas"
	case http.StatusNotFound, http.StatusBadRequest, http.StatusMethodNotAllowed:
		remedy = "; check schema_registry.url"
	}
	return fmt.Errorf("the schema registry at %s answered %d %s%s", address, answer.StatusCode, http.StatusText(answer.StatusCode), remedy)
}

// Check reports whether the registry answers and accepts the credentials.
func Check(ctx context.Context, cfg config.Registry) error {
	c, err := New(cfg)
	if err == nil {
		_, err = c.isEmpty(ctx)
	}
	return err
}

func (c *Client) isEmpty(ctx context.Context) (empty bool, err error) {
	err = c.tryReplicas(func(replica *sr.Client) (err error) {
		empty, err = lacksSubjects(ctx, replica)
		return err
	})
	return empty, err
}

func lacksSubjects(ctx context.Context, replica *sr.Client) (bool, error) {
	subjects, err := replica.Subjects(sr.WithParams(ctx, sr.ShowDeleted, sr.Limit(1)))
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok && answer.StatusCode == http.StatusForbidden {
		// An account may read schemas and yet not list them.
		if _, err = replica.SchemaByID(ctx, 1); is404(err) {
			err = nil
		}
		return false, err
	}
	return err == nil && len(subjects) == 0, err
}

// fetch gets a schema, waiting for it until the deadline if it is not found.
func (c *Client) fetch(ctx context.Context, id ID, deadline time.Time) (*Schema, error) {
	for {
		last := !time.Now().Before(deadline)
		schema, err := c.fetchOnce(ctx, id)
		if _, cut := errors.AsType[*http.MaxBytesError](err); cut || err == nil && schema.size() > maxSchemaSize {
			return nil, tooLarge(id)
		}
		if !errors.Is(err, errNotFound) {
			return schema, err
		}
		if last {
			return nil, c.unknown(ctx, err)
		}
		if !retry.Sleep(ctx, c.lag/20) {
			return nil, ctx.Err()
		}
	}
}

func tooLarge(id ID) error {
	return decode.Refuse(decode.InvalidSchema,
		"schema %s has more than %d references, or more than %d bytes with them", id, maxReferences, maxSchemaSize)
}

// unknown refuses the record whose schema was not found. If the registry is empty, it is probably the wrong one, so
// that is an outage instead.
func (c *Client) unknown(ctx context.Context, cause error) error {
	switch empty, err := c.isEmpty(ctx); {
	case err != nil:
		return err
	case empty:
		return fmt.Errorf("the schema registry at %s has no schemas at all; "+
			"check that schema_registry.url names the one that the producers use", c.cfg)
	}
	return decode.Advise(decode.UnknownSchema, fmt.Sprintf("%v in the registry at %s", cause, c.cfg),
		"check that the producer uses this registry")
}

func (c *Client) fetchOnce(ctx context.Context, id ID) (*Schema, error) {
	var found sr.Schema
	var owner string
	err := c.tryReplicas(func(replica *sr.Client) (err error) {
		if id.isGUID {
			found, err = byGUID(ctx, replica, id)
		} else {
			found, err = byNumber(ctx, replica, id)
		}
		if err == nil && len(found.References) > 0 {
			owner, err = subjectOf(ctx, replica, id)
		}
		return requireSchema(found, err)
	})
	if errors.Is(err, errNotFound) {
		return nil, fmt.Errorf("schema %s was %w", id, err)
	} else if err != nil {
		return nil, err
	}
	schema := &Schema{Type: strings.ToLower(found.Type.String()), Text: found.Schema}
	return schema, c.addReferences(ctx, id, schema, owner, found.References, map[sr.SchemaReference]bool{})
}

// byNumber asks for a schema ID under the topic's subject first, so that Confluent's registry picks the right context.
// It then asks without one, as another registry finds nothing if the producer names its subjects otherwise.
func byNumber(ctx context.Context, replica *sr.Client, id ID) (sr.Schema, error) {
	if id.topic != "" {
		if found, err := replica.SchemaByID(sr.WithParams(ctx, sr.Subject(id.subject())), int(id.number)); !is404(err) || isBare404(err) {
			return found, err
		}
	}
	return replica.SchemaByID(ctx, int(id.number))
}

// subjectOf returns a subject in the schema's context, or "" if the registry does not tell.
func subjectOf(ctx context.Context, replica *sr.Client, id ID) (subject string, err error) {
	if id.isGUID {
		var ids []sr.ContextID
		if ids, err = replica.SchemaIDsByGUID(ctx, id.String()); len(ids) > 0 && ids[0].Context != "." {
			subject = ":" + ids[0].Context + ":"
		}
	} else {
		var subjects []string
		ctx = sr.WithParams(ctx, sr.Subject(id.subject()), sr.ShowDeleted)
		if subjects, err = replica.SubjectsByID(ctx, int(id.number)); len(subjects) > 0 {
			subject = subjects[0]
		}
	}
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok && (answer.StatusCode == http.StatusForbidden || is404(err)) {
		return "", nil
	}
	return subject, err
}

// contextPrefix matches the start of a subject outside the default context, as in ":.eu:orders-value".
var contextPrefix = regexp.MustCompile(`^:\.[^:]*:`)

// byGUID fetches a schema by GUID. A bare 404 counts as not found only if it comes again after the replica has proved
// to be a registry. Any bytes that start with a 1 look like a GUID, and must not stall a table.
func byGUID(ctx context.Context, replica *sr.Client, id ID) (sr.Schema, error) {
	named, err := replica.SchemaByGUID(ctx, id.String())
	if !isBare404(err) {
		return named.Schema, err
	}
	if _, err := lacksSubjects(ctx, replica); err != nil {
		return sr.Schema{}, err
	}
	if named, err = replica.SchemaByGUID(ctx, id.String()); is404(err) {
		err = errNotFound
	}
	return named.Schema, err
}

func requireSchema(s sr.Schema, err error) error {
	if err == nil && s.Schema == "" {
		return errors.New("the answer holds no schema")
	}
	return err
}

// addReferences follows the references of the subject owner. One that names no context is in the owner's.
func (c *Client) addReferences(
	ctx context.Context, id ID, to *Schema, owner string, references []sr.SchemaReference, seen map[sr.SchemaReference]bool,
) error {
	for _, reference := range references {
		if !contextPrefix.MatchString(reference.Subject) {
			reference.Subject = contextPrefix.FindString(owner) + reference.Subject
		}
		if seen[reference] {
			continue
		}
		if seen[reference] = true; len(seen) > maxReferences || to.size() > maxSchemaSize {
			return tooLarge(id)
		}
		var found sr.SubjectSchema
		err := c.tryReplicas(func(replica *sr.Client) (err error) {
			found, err = replica.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), reference.Subject, reference.Version)
			return requireSchema(found.Schema, err)
		})
		if errors.Is(err, errNotFound) {
			return fmt.Errorf("version %d of %q, which schema %s refers to, was %w",
				reference.Version, decode.Excerpt([]byte(reference.Subject)), id, err)
		}
		if err == nil {
			err = c.addReferences(ctx, id, to, reference.Subject, found.References, seen)
		}
		if err != nil {
			return err
		}
		to.References = append(to.References, Reference{reference.Name, found.Schema.Schema})
	}
	return nil
}

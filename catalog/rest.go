package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	ice "ingest/internal/iceberg"
	"ingest/internal/iceberg/history"
	"ingest/internal/iceberg/tableprop"
	"ingest/internal/storage"
)

// restCatalog speaks Iceberg's REST protocol. The server checks each commit's
// requirements and writes the metadata files.
type restCatalog struct {
	client  *restClient
	files   *storage.Store
	base    string
	address string // base without its password
	cfg     Config
	session atomic.Pointer[restSession] // nil until the server has been reached
}

// restSession holds the settings that follow from the server's /v1/config response.
type restSession struct {
	root   string // of all routes, with the prefix
	props  map[string]string
	nessie bool // the catalog is Nessie, according to our config or the server's
}

func openREST(cfg Config, files *storage.Store) (service, error) {
	base, err := storage.ParseEndpoint(cfg.URI)
	if err != nil {
		return nil, fmt.Errorf("the uri of a rest catalog: %w", err)
	}
	base.RawQuery, base.Fragment = "", ""
	base.Path, base.RawPath = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1"), ""
	client, err := newRESTClient(base, cfg.Properties, files)
	if err != nil {
		return nil, err
	}
	return &restCatalog{client: client, files: files, base: base.String(), address: base.Redacted(), cfg: cfg}, nil
}

// ping fetches the server's config. It does not check storage, because the server may vend its credentials only with a table.
func (c *restCatalog) ping(ctx context.Context) error {
	address := c.base + "/v1/config"
	if c.cfg.Warehouse != "" {
		address += "?warehouse=" + escapeSegment(c.cfg.Warehouse)
	}
	var config struct{ Defaults, Overrides map[string]string }
	if err := c.client.call(ctx, http.MethodGet, address, nil, &config); err != nil {
		if s := status(err); s/100 == 3 || s == http.StatusNotFound || s == http.StatusBadRequest {
			err = fmt.Errorf("%w; check the uri and the warehouse", err)
		}
		return fmt.Errorf("get the catalog's config: %w", withoutStatus(err))
	}
	s := &restSession{props: map[string]string{}}
	for _, layer := range []map[string]string{config.Defaults, c.cfg.Properties, config.Overrides} {
		maps.Copy(s.props, layer)
		s.nessie = s.nessie || strings.EqualFold(layer["nessie.is-nessie-catalog"], "true")
	}
	s.root = strings.TrimRight(cmp.Or(config.Overrides["uri"], c.base), "/") + "/v1"
	if prefix := strings.Trim(s.props["prefix"], "/"); prefix != "" {
		// Servers send it escaped or not. Escaping both the same way keeps %2F apart from a slash.
		for segment := range strings.SplitSeq(prefix, "/") {
			if plain, err := url.PathUnescape(segment); err == nil {
				segment = plain
			}
			s.root += "/" + escapeSegment(segment)
		}
	}
	c.session.Store(s)
	return nil
}

// call makes a request for a route below the session's root. The first call starts the session.
func (c *restCatalog) call(ctx context.Context, method, route string, in, out any) error {
	if c.session.Load() == nil {
		if err := c.ping(ctx); err != nil {
			return err
		}
	}
	s := c.session.Load()
	route = strings.ReplaceAll(route, levelSeparator, cmp.Or(s.props["namespace-separator"], "%1F"))
	return c.client.call(ctx, method, s.root+route, in, out)
}

// escapeSegment also escapes '+', which Java's servers read as a space.
func escapeSegment(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// levelSeparator stands in a route for the server's separator of namespace levels.
const levelSeparator = "\x1f"

func escapeNamespace(levels []string) string {
	escaped := make([]string, len(levels))
	for i, level := range levels {
		escaped[i] = escapeSegment(level)
	}
	return strings.Join(escaped, levelSeparator)
}

func namespaceRoute(levels []string) string { return "/namespaces/" + escapeNamespace(levels) }

func (c *restCatalog) namespaces(ctx context.Context, parent []string) ([]string, error) {
	if len(parent) == 0 {
		return c.pages(ctx, "/namespaces?")
	}
	return c.pages(ctx, "/namespaces?parent="+escapeNamespace(parent)+"&")
}

func (c *restCatalog) tables(ctx context.Context, namespace []string) ([]string, error) {
	return c.pages(ctx, namespaceRoute(namespace)+"/tables?")
}

// pages fetches every page of a listing and returns the names. route must end in "?" or "&", for the page token.
func (c *restCatalog) pages(ctx context.Context, route string) (names []string, err error) {
	for token := ""; ; {
		var page struct {
			Namespaces  [][]string
			Identifiers []struct{ Name string }
			Next        string `json:"next-page-token"`
		}
		if err := c.call(ctx, http.MethodGet, route+"pageToken="+url.QueryEscape(token), nil, &page); err != nil {
			return nil, classify(err)
		}
		for _, levels := range page.Namespaces {
			names = append(names, levels[max(0, len(levels)-1):]...)
		}
		for _, id := range page.Identifiers {
			names = append(names, id.Name)
		}
		if page.Next == "" || page.Next == token {
			return names, nil
		}
		token = page.Next
	}
}

func (c *restCatalog) close() error {
	c.client.http.CloseIdleConnections()
	c.files.Close()
	return nil
}

func (c *restCatalog) table(id identifier) (remoteTable, ice.Stamp) {
	stamp := ice.StampFor(strings.Join([]string{c.address, c.cfg.Warehouse, c.cfg.Properties["prefix"], id.namespace(), id.name}, " "))
	return &restTable{catalog: c, id: id, route: namespaceRoute(id.levels) + "/tables/" + escapeSegment(id.name), stamp: stamp}, stamp
}

type restTable struct {
	catalog *restCatalog
	id      identifier
	route   string
	files   atomic.Pointer[storage.Store] // nil before the first load or create
	last    atomic.Pointer[parsedMetadata]
	stamp   ice.Stamp // stands for this entry of this catalog
}

// parsedMetadata caches the last response's metadata, so that it is not parsed again if unchanged.
type parsedMetadata struct {
	sum  [sha256.Size]byte
	meta table.Metadata
}

type tableResponse struct {
	Location    string            `json:"metadata-location"`
	Metadata    json.RawMessage   `json:"metadata"`
	Config      map[string]string `json:"config"`
	Credentials []storage.Grant   `json:"storage-credentials"`
}

// decode spares encoding/json two passes over the metadata, which is nearly all of the answer, and is parsed later.
func (a *tableResponse) decode(data []byte) error {
	at, found := history.Members(data)["metadata"]
	if !found {
		return json.Unmarshal(data, a)
	}
	err := json.Unmarshal(at.Replace(data, []byte("null")), a)
	a.Metadata = at.In(data)
	return err
}

func (a *tableResponse) grants() []storage.Grant {
	return append([]storage.Grant{{Config: a.Config}}, a.Credentials...)
}

func (t *restTable) parse(a *tableResponse) (table.Metadata, error) {
	sum := sha256.Sum256(a.Metadata)
	last := cmp.Or(t.last.Load(), &parsedMetadata{})
	if last.sum == sum {
		return last.meta, nil
	}
	meta, err := parserFor(t.catalog.cfg)(a.Metadata, last.meta)
	if err != nil {
		return nil, fmt.Errorf("read the catalog's answer: %w", err)
	}
	t.last.Store(&parsedMetadata{sum, meta})
	return meta, nil
}

// accept stores the vended credentials of a load or create response, and returns its metadata.
func (t *restTable) accept(a *tableResponse) (table.Metadata, error) {
	if t.files.Load() == nil {
		files := t.catalog.files.Vended(t.catalog.session.Load().props, t.renew)
		files.Grant(a.grants())
		t.files.CompareAndSwap(nil, files)
	}
	t.files.Load().Grant(a.grants())
	return t.parse(a)
}

// renew fetches fresh vended credentials. It loads the table, since not every server has the credentials endpoint.
func (t *restTable) renew(ctx context.Context) ([]storage.Grant, error) {
	var answer tableResponse
	err := t.catalog.call(ctx, http.MethodGet, t.route+"?snapshots=refs", nil, &answer)
	return answer.grants(), classify(err)
}

func (t *restTable) load(ctx context.Context) (*version, error) {
	var answer tableResponse
	if err := t.catalog.call(ctx, http.MethodGet, t.route+"?snapshots=all", nil, &answer); err != nil {
		return nil, classify(err)
	}
	meta, err := t.accept(&answer)
	return &version{answer.Location, meta}, err
}

func (t *restTable) store(ctx context.Context) (*storage.Store, error) {
	if t.files.Load() == nil {
		if _, err := t.load(ctx); err != nil {
			return nil, err
		}
	}
	return t.files.Load(), nil
}

func (t *restTable) create(ctx context.Context, draft table.Metadata) (table.Metadata, error) {
	if err := t.makeNamespace(ctx); err != nil {
		return nil, fmt.Errorf("create namespace %q: %w", t.id.namespace(), err)
	}
	spec, order := draft.PartitionSpec(), draft.SortOrder()
	request := map[string]any{
		"name": t.id.name, "schema": draft.CurrentSchema(), "partition-spec": &spec, "write-order": &order,
		"properties": creationProperties(draft), "stage-create": false,
	}
	var answer tableResponse
	err := t.catalog.call(ctx, http.MethodPost, namespaceRoute(t.id.levels)+"/tables", request, &answer)
	switch status(err) {
	case http.StatusConflict:
		return nil, errExists
	case http.StatusNotFound: // the namespace, not the table
		return nil, err
	}
	if err != nil {
		return nil, classify(err)
	}
	return t.accept(&answer)
}

func (t *restTable) makeNamespace(ctx context.Context) error {
	// Look first: a role may create tables but not namespaces, or not even see them.
	err := t.catalog.call(ctx, http.MethodGet, namespaceRoute(t.id.levels), nil, nil)
	if err == nil || status(err) == http.StatusForbidden {
		return nil
	} else if status(err) != http.StatusNotFound {
		return classify(err)
	}
	// Some servers need the parent namespaces created and some forbid it, so only the last response counts.
	for i := range t.id.levels {
		request := map[string]any{"namespace": t.id.levels[:i+1], "properties": struct{}{}}
		err = t.catalog.call(ctx, http.MethodPost, "/namespaces", request, nil)
	}
	if status(err) == http.StatusConflict {
		return nil
	}
	return classify(err)
}

func (t *restTable) commit(ctx context.Context, reqs []table.Requirement, updates []table.Update) (table.Metadata, error) {
	if len(updates) > 0 {
		// The server names the metadata file, so the stamp goes inside it.
		updates = append(slices.Clip(updates), table.NewSetPropertiesUpdate(iceberg.Properties{tableprop.LastCommitKey: t.stamp.UUID()}))
	}
	request := map[string]any{
		"identifier":   map[string]any{"namespace": t.id.levels, "name": t.id.name},
		"requirements": append([]table.Requirement{}, reqs...),
		"updates":      append([]table.Update{}, updates...),
	}
	var answer tableResponse
	err := t.catalog.call(ctx, http.MethodPost, t.route, request, &answer)
	if s := status(err); s == http.StatusBadRequest || s == http.StatusInternalServerError {
		// Older Java servers take one snapshot ID in each removal, and cannot even parse the request. Removing twice is harmless.
		if split := singleRemovals(updates); len(split) > len(updates) {
			request["updates"] = split
			err = t.catalog.call(ctx, http.MethodPost, t.route, request, &answer)
		}
	}
	switch classified := classify(err); {
	case err == nil:
		return t.parse(&answer)
	case !errors.Is(classified, ErrRefused):
		return nil, classified
	}
	current, loadErr := t.load(ctx)
	if loadErr != nil {
		return nil, errors.Join(err, loadErr)
	}
	return nil, classifyInvalidUpdate(err, current.meta, updates)
}

// singleRemovals splits each remove-snapshots update into one update per snapshot.
func singleRemovals(updates []table.Update) (out []table.Update) {
	for _, update := range updates {
		removed := fieldsOf(update).Removed
		if len(removed) == 0 {
			out = append(out, update)
		}
		for _, id := range removed {
			out = append(out, table.NewRemoveSnapshotsUpdate([]int64{id}, false))
		}
	}
	return out
}

// classify maps a REST error about a table to a conflict, ErrNoTable or ErrRefused. It returns other errors unchanged.
func classify(err error) error {
	e, ok := errors.AsType[*restError](err)
	if !ok {
		return err
	}
	if e.status == http.StatusConflict {
		return conflict(err)
	}
	// Without Iceberg's error type, the answer may be a proxy's and says nothing of the table.
	kind := strings.ToLower(e.kind)
	if kind == "" || strings.Contains(kind, "throttl") || strings.Contains(kind, "warehouse") || strings.Contains(kind, "token") {
		return err
	}
	switch e.status {
	case http.StatusNotFound:
		return fmt.Errorf("%w: %w", ErrNoTable, err)
	case http.StatusBadRequest, http.StatusNotAcceptable, http.StatusUnprocessableEntity:
		return refused(err)
	}
	return err
}

package catalog

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"ingest/internal/testkit"
)

// fakeREST is a strict REST catalog under the prefix "main|wh".
type fakeREST struct {
	url string

	mu         sync.Mutex
	tables     map[string]table.Metadata
	namespaces map[string]bool
	// hook sees each request first, and returns true if it has answered.
	hook func(http.ResponseWriter, *http.Request) bool
	// vend returns what to add to the answer about a table.
	vend func(name string) map[string]any
}

func (f *fakeREST) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func restFail(w http.ResponseWriter, status int, kind, message string) {
	w.WriteHeader(status)
	reply(w, map[string]any{"error": map[string]any{"type": kind, "message": message, "code": status}})
}

func reply(w http.ResponseWriter, body any) { _ = json.NewEncoder(w).Encode(body) }

func decode(r *http.Request, into any) {
	if err := json.NewDecoder(r.Body).Decode(into); err != nil {
		panic(err)
	}
}

// pageOf returns the first name after token, as a page of a listing, and the next token.
func pageOf[T any](byName map[string]T, token string) (page []map[string]string, next string) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if name > token {
			return []map[string]string{{"Name": name}}, name
		}
	}
	return nil, ""
}

func newFakeREST(t testing.TB, root string) *fakeREST {
	f := &fakeREST{tables: map[string]table.Metadata{}, namespaces: map[string]bool{"": true}}
	answer := func(w http.ResponseWriter, name string) {
		body := map[string]any{}
		if f.vend != nil {
			body = f.vend(name)
		}
		body["metadata"], body["metadata-location"] = f.tables[name], f.tables[name].Location()+"/metadata/current.metadata.json"
		reply(w, body)
	}
	const ns = "/v1/main|wh/namespaces"
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/config", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, map[string]any{"defaults": map[string]string{"snapshot-loading-mode": "refs"}, "overrides": map[string]string{"prefix": "main%7Cwh"}})
	})
	mux.HandleFunc("GET "+ns, func(w http.ResponseWriter, r *http.Request) {
		var children [][]string
		for name := range f.namespaces {
			if levels := strings.Split(name, "\x1f"); name != "" && strings.Join(levels[:len(levels)-1], "\x1f") == r.FormValue("parent") {
				children = append(children, levels)
			}
		}
		reply(w, map[string]any{"namespaces": children})
	})
	mux.HandleFunc("GET "+ns+"/{ns}/tables", func(w http.ResponseWriter, r *http.Request) {
		if !f.namespaces[r.PathValue("ns")] {
			restFail(w, 404, "NoSuchNamespaceException", "")
			return
		}
		page, next := pageOf(f.tables, r.FormValue("pageToken"))
		reply(w, map[string]any{"identifiers": page, "next-page-token": next})
	})
	mux.HandleFunc("GET "+ns+"/{ns}", func(w http.ResponseWriter, r *http.Request) {
		if !f.namespaces[r.PathValue("ns")] {
			restFail(w, 404, "NoSuchNamespaceException", "")
		}
	})
	mux.HandleFunc("POST "+ns, func(w http.ResponseWriter, r *http.Request) {
		var in struct{ Namespace []string }
		decode(r, &in)
		if name := strings.Join(in.Namespace, "\x1f"); f.namespaces[name] {
			restFail(w, 409, "AlreadyExistsException", "")
		} else if !f.namespaces[strings.Join(in.Namespace[:len(in.Namespace)-1], "\x1f")] {
			restFail(w, 404, "NoSuchNamespaceException", "")
		} else {
			f.namespaces[name] = true
		}
	})
	mux.HandleFunc("POST "+ns+"/{ns}/tables", func(w http.ResponseWriter, r *http.Request) {
		var in struct {
			Name       string
			Schema     *iceberg.Schema
			Spec       iceberg.PartitionSpec `json:"partition-spec"`
			Order      table.SortOrder       `json:"write-order"`
			Properties iceberg.Properties
		}
		decode(r, &in)
		if !f.namespaces[r.PathValue("ns")] {
			restFail(w, 404, "NoSuchNamespaceException", "")
		} else if f.tables[in.Name] != nil {
			restFail(w, 409, "AlreadyExistsException", "")
		} else {
			f.tables[in.Name] = testkit.Must(table.NewMetadata(in.Schema, &in.Spec, in.Order, root+"/"+in.Name, in.Properties))
			answer(w, in.Name)
		}
	})
	mux.HandleFunc(ns+"/{ns}/tables/{name}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		if f.tables[name] == nil {
			restFail(w, 404, "NoSuchTableException", "")
			return
		}
		if r.Method == http.MethodGet {
			answer(w, name)
			return
		}
		var in struct {
			Requirements table.Requirements
			Updates      table.Updates
		}
		decode(r, &in)
		for _, req := range in.Requirements {
			if err := req.Validate(f.tables[name]); err != nil {
				restFail(w, 409, "CommitFailedException", err.Error())
				return
			}
		}
		next, err := table.UpdateTableMetadata(f.tables[name], in.Updates, "")
		if err != nil {
			restFail(w, 400, "ValidationException", err.Error())
			return
		}
		f.tables[name] = next
		reply(w, map[string]any{"metadata": next})
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.hook == nil || !f.hook(w, r) {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	f.url = server.URL
	return f
}

// fakeGlue has room for three archived table versions.
type fakeGlue struct {
	mu        sync.Mutex
	databases map[string]bool
	tables    map[string]map[string]any
	archived  int
	updates   int
	refuse    string // the error code for UpdateTable, if any
}

func newFakeGlue(t testing.TB) (*fakeGlue, Config) {
	f := &fakeGlue{databases: map[string]bool{}, tables: map[string]map[string]any{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		body, code := f.serve(r)
		if code != "" {
			w.WriteHeader(http.StatusBadRequest)
			body = map[string]any{"__type": code}
		}
		reply(w, body)
	}))
	t.Cleanup(server.Close)
	return f, Config{Type: "glue", Warehouse: t.TempDir(), Properties: map[string]string{
		"glue.endpoint": server.URL, "glue.region": "eu-west-1", "client.access-key-id": "key", "client.secret-access-key": "secret-key",
	}}
}

func (f *fakeGlue) serve(r *http.Request) (body map[string]any, code string) {
	var in struct {
		Name, DatabaseName, VersionID, NextToken string
		SkipArchive                              bool
		DatabaseInput                            struct{ Name string }
		TableInput                               map[string]any
	}
	decode(r, &in)
	name := in.Name
	if in.TableInput != nil {
		name = fmt.Sprint(in.TableInput["Name"])
	}
	current := f.tables[name]
	switch strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AWSGlue.") {
	case "GetDatabases":
		page, next := pageOf(f.databases, in.NextToken)
		return map[string]any{"DatabaseList": page, "NextToken": next}, ""
	case "GetTables":
		if !f.databases[in.DatabaseName] {
			return nil, glueMissing
		}
		page, next := pageOf(f.tables, in.NextToken)
		return map[string]any{"TableList": page, "NextToken": next}, ""
	case "GetDatabase":
		if !f.databases[name] {
			return nil, glueMissing
		}
	case "CreateDatabase":
		f.databases[in.DatabaseInput.Name] = true
	case "GetTable":
		if current == nil {
			return nil, glueMissing
		}
		return map[string]any{"Table": current}, ""
	case "CreateTable":
		if !f.databases[in.DatabaseName] {
			return nil, glueMissing
		} else if current != nil {
			return nil, glueExists
		}
		in.TableInput["VersionId"], f.tables[name] = "0", in.TableInput
	case "UpdateTable":
		if f.updates++; f.refuse != "" {
			return nil, f.refuse
		}
		if in.VersionID != "" && in.VersionID != current["VersionId"] {
			return nil, "ConcurrentModificationException"
		}
		if !in.SkipArchive {
			if f.archived++; f.archived > 3 {
				return nil, "ResourceNumberLimitExceededException"
			}
		}
		in.TableInput["VersionId"], f.tables[name] = strconv.Itoa(f.updates), in.TableInput
	}
	return map[string]any{}, ""
}

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// service is an HTTP server on loopback that a test can slow down or take away.
type service struct {
	*httptest.Server
	delay atomic.Int64 // of each request
}

func (r *rig) serve(handler http.HandlerFunc) *service {
	s := &service{}
	var mu sync.Mutex
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		select {
		case <-time.After(time.Duration(s.delay.Load())):
			mu.Lock()
			defer mu.Unlock()
			handler(w, request)
		case <-request.Context().Done():
		}
	}))
	r.Cleanup(s.Close)
	return s
}

// s3Store returns as much of S3 as small files need, and the config of a SQLite catalog over it.
func (r *rig) s3Store() (store *service, config string) {
	objects := map[string][]byte{}
	store = r.serve(func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodPut {
			objects[request.URL.Path] = must(io.ReadAll(request.Body))
		} else if data, ok := objects[request.URL.Path]; ok {
			http.ServeContent(w, request, "", time.Unix(1e9, 0), bytes.NewReader(data))
		} else {
			http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
		}
	})
	return store, fmt.Sprintf("catalog: {uri: 'sqlite:///catalog.db', warehouse: 's3://lake', "+
		"properties: {s3.endpoint: %q, s3.region: us-east-1, s3.access-key-id: key, s3.secret-access-key: secret-key}}\n", store.URL)
}

// restCatalog returns a REST catalog with the namespace shop and local files, and its config.
func (r *rig) restCatalog() (catalog *service, config string) {
	tables := map[string]table.Metadata{}
	catalog = r.serve(func(w http.ResponseWriter, request *http.Request) {
		name, ofTables := strings.CutPrefix(request.URL.Path, "/v1/namespaces/shop/tables")
		name = strings.TrimPrefix(name, "/")
		var in struct {
			Name         string
			Schema       *iceberg.Schema
			Properties   iceberg.Properties
			Requirements table.Requirements
			Updates      table.Updates
		}
		_ = json.NewDecoder(request.Body).Decode(&in) // a GET has no body
		switch {
		case !ofTables:
			fmt.Fprint(w, "{}")
			return
		case name == "":
			name = in.Name
			tables[name] = must(table.NewMetadata(in.Schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, "file://"+r.dir+"/"+name, in.Properties))
		case tables[name] == nil:
			http.Error(w, `{"error":{"type":"NoSuchTableException","code":404}}`, http.StatusNotFound)
			return
		case request.Method == http.MethodPost:
			for _, requirement := range in.Requirements {
				if requirement.Validate(tables[name]) != nil {
					http.Error(w, `{"error":{"type":"CommitFailedException","code":409}}`, http.StatusConflict)
					return
				}
			}
			tables[name] = must(table.UpdateTableMetadata(tables[name], in.Updates, ""))
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"metadata": tables[name], "metadata-location": tables[name].Location() + "/metadata/now.metadata.json"})
	})
	return catalog, fmt.Sprintf("catalog: {type: rest, uri: %q}\n", catalog.URL)
}

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// settings are YAML values by key, such as "kafka.rack". Those of the only table start with "tables.".
type settings map[string]string

func (s settings) with(more settings) settings {
	all := settings{}
	maps.Copy(all, s)
	maps.Copy(all, more)
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	return all
}

func (s settings) yaml() string {
	var entries []string
	blocks := map[string]settings{}
	for key, value := range s {
		if block, rest, nested := strings.Cut(key, "."); nested {
			blocks[block] = blocks[block].with(settings{rest: value})
		} else {
			entries = append(entries, key+": "+value)
		}
	}
	for name, block := range blocks {
		if name == "tables" {
			entries = append(entries, "tables: ["+block.yaml()+"]")
		} else {
			entries = append(entries, name+": "+block.yaml())
		}
	}
	return "{" + strings.Join(entries, ", ") + "}"
}

// scene is a rig that writes down all that can be seen from outside: output, requests, files and rows.
type scene struct {
	*rig
	trace output
	// shown reports whether the trace has the effect that the test looks for. It is nil where that should not come.
	shown func() bool
}

// newScene starts a broker that takes any login, and an HTTP server in the clear and over TLS that
// stands for a token endpoint and a registry. The config finds them in variables.
func newScene(t *testing.T, brokerTLS bool) *scene {
	s := &scene{}
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		s.note("http %s %s:%s %v %s", request.URL, user, password, request.Header, must(io.ReadAll(request.Body)))
		if w.Header().Set("Content-Type", "application/json"); request.URL.Path == "/token" {
			fmt.Fprint(w, `{"access_token":"granted","token_type":"bearer","expires_in":3600}`)
		} else {
			fmt.Fprint(w, `["AVRO"]`)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	secure.TLS = &tls.Config{ClientAuth: tls.RequestClientCert, VerifyConnection: func(state tls.ConnectionState) error {
		s.note("tls name=%s certificates=%d", state.ServerName, len(state.PeerCertificates))
		return nil
	}}
	secure.StartTLS()
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	var options []kfake.Opt
	if brokerTLS {
		options = append(options, kfake.TLS(secure.TLS))
	}
	s.rig = setUp(t, options...)
	s.env = []string{"BROKER=" + s.broker.Addr, "HTTP=" + plain.URL, "HTTPS=" + secure.URL, "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true"}
	key := must(x509.MarshalPKCS8PrivateKey(secure.TLS.Certificates[0].PrivateKey))
	for name, content := range map[string][]byte{
		"cert.pem":   pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}),
		"key.pem":    pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"token.txt":  []byte("from-a-file"),
		"pump.avsc":  []byte(`{"type":"record","name":"Pump","fields":[{"name":"bar","type":"long"}]}`),
		"pump.proto": []byte(`syntax = "proto3"; message Pump { int64 bar = 1; } message Valve { int64 turns = 1; }`),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(s.dir, name), content, 0o600))
	}
	s.broker.Control(s.hear)
	return s
}

func (s *scene) note(format string, args ...any) { fmt.Fprintf(&s.trace, format+"\n", args...) }

func (s *scene) hear(request kmsg.Request) (kmsg.Response, error, bool) {
	s.broker.KeepControl()
	switch request := request.(type) {
	case *kmsg.SASLHandshakeRequest:
		s.note("mechanism %s", request.Mechanism)
		return request.ResponseKind(), nil, true
	case *kmsg.SASLAuthenticateRequest:
		s.note("login %q", request.SASLAuthBytes)
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		if json.Valid(request.SASLAuthBytes) { // MSK's
			response.SASLAuthBytes = []byte(`{"version":"2020_10_22","request-id":"1"}`)
		}
		return response, nil, true
	case *kmsg.JoinGroupRequest:
		s.note("join %s", must(json.Marshal(request)))
	case *kmsg.FetchRequest:
		s.note("fetch rack=%s", request.Rack)
	}
	return nil, nil, false
}

// finish waits for a process, whatever its exit status.
func (s *scene) finish(p *process) {
	p.await("the exit", p.ended)
	s.note("%s\n%s%s exits %d", &p.stdout, &p.stderr, p.cmd.Args[1], p.cmd.ProcessState.ExitCode())
}

// commands returns an act that runs these, and then lists the files.
func commands(all ...string) func(*scene) {
	return func(s *scene) {
		for _, args := range all {
			s.finish(s.start(args))
		}
		require.NoError(s, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
			if s.note("file %s", strings.TrimPrefix(path, s.dir)); strings.HasSuffix(path, ".metadata.json") {
				s.note("%s", must(os.ReadFile(path)))
			}
			return err
		}))
	}
}

// sending returns an act that sends values to partition 0 of orders, and then goes on with next.
// A key may stand before a tab.
func sending(next func(*scene), values ...string) func(*scene) {
	return func(s *scene) {
		var records []*kgo.Record
		for i, value := range values {
			record := &kgo.Record{Topic: "orders", Value: []byte(value), Timestamp: timeOf(i)}
			if key, value, keyed := strings.Cut(value, "\t"); keyed {
				record.Key, record.Value = []byte(key), []byte(value)
			}
			records = append(records, record)
		}
		s.broker.Produce(records...)
		next(s)
	}
}

func inTurn(acts ...func(*scene)) func(*scene) {
	return func(s *scene) {
		for _, act := range acts {
			act(s)
		}
	}
}

// watching returns an act that feeds a daemon and reads its status. It ends when the effect shows or,
// where that should not come, when the status matches enough. Each status is passed to between first.
func watching(enough string, between func(status string)) func(*scene) {
	return func(s *scene) {
		daemon, logged := s.start("run --log-level debug"), 0
		daemon.await("the effect", func() bool {
			s.send(`{"id":1}`)
			_, status := daemon.get("/api/status")
			if status = strings.Join(strings.Fields(status), ""); between != nil {
				between(status)
			}
			log := daemon.stderr.String()
			s.note("%s\n%s", status, log[logged:])
			logged = len(log)
			if s.shown != nil {
				return s.shown()
			}
			return regexp.MustCompile(enough).MatchString(status)
		})
	}
}

// stopDuringACommit sends SIGTERM to a daemon that has a record to commit to a slow catalog.
func stopDuringACommit(s *scene) {
	catalog := s.slowCatalog()
	s.send(`{"id":1}`)
	fetched := s.watchFetches("orders", 1)
	s.produce("orders", 1, 2)
	daemon := s.start("run")
	daemon.await("a fetch past the records", fetched)
	catalog.delay.Store(int64(200 * time.Millisecond))
	daemon.signal(syscall.SIGTERM)
	s.finish(daemon)
}

func (s *scene) slowCatalog() *service {
	catalog, _ := s.restCatalog()
	s.env = append(s.env, "CATALOG="+catalog.URL)
	return catalog
}

// slowingTheCatalog is watching, with a catalog that slows down after the first rows.
func slowingTheCatalog(enough string) func(*scene) {
	return func(s *scene) {
		catalog := s.slowCatalog()
		watching(enough, func(status string) {
			if !strings.Contains(status, `"rows":0`) {
				catalog.delay.Store(int64(600 * time.Millisecond))
			}
		})(s)
	}
}

// configKeys returns every key that takes a value, by the JSON Schema. That is made from the loader itself.
func configKeys() (keys []string) {
	type schema struct {
		Ref          string `json:"$ref"`
		AnyOf, AllOf []*schema
		Items        *schema
		Properties   map[string]*schema
		Definitions  map[string]*schema
	}
	var root schema
	if err := json.Unmarshal(must(os.ReadFile("../configs/ingest.schema.json")), &root); err != nil {
		panic(err)
	}
	var walk func(prefix string, s *schema, refs []string)
	walk = func(prefix string, s *schema, refs []string) {
		for name, value := range s.Properties {
			before := len(keys)
			if name != "defaults" && name != "key" { // the one takes the keys of tables, and the other may be written {header: NAME}
				walk(prefix+name+".", value, nil)
			}
			if len(keys) == before {
				keys = append(keys, prefix+name)
			}
		}
		if s.Ref != "" && !slices.Contains(refs, s.Ref) {
			walk(prefix, root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")], append(refs, s.Ref))
		}
		for _, part := range slices.Concat(s.AnyOf, s.AllOf, []*schema{s.Items}) {
			if part != nil {
				walk(prefix, part, refs)
			}
		}
	}
	walk("", &root, nil)
	return keys
}

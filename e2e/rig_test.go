// Package e2e drives the built binary as its users do, on an in-process broker,
// SQLite and local files.
package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
	"ingest/internal/testkit/kafkatest"
	"ingest/internal/testkit/tabletest"
)

func TestMain(m *testing.M) {
	// The tests spend much of their time waiting for timers in the binary. A -parallel flag overrides this.
	_ = flag.Set("test.parallel", strconv.Itoa(3*runtime.GOMAXPROCS(0)))
	m.Run()
}

// binary builds ingest and returns its path. The file is kept, so that the next run need not link it again.
var binary = sync.OnceValue(func() string {
	// `go test` keeps a result until a file changes that the test has looked at.
	_ = filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ".." && (entry.Name() == "e2e" || entry.Name() == "bin" || entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
	path := must(filepath.Abs("../bin/e2e/ingest"))
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "../cmd/ingest").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	return path
})

func must[T any](value T, err error) T { return testkit.Must(value, err) }

// rig runs the binary in a working directory, with a broker whose topics orders and clicks have two partitions each.
type rig struct {
	*testing.T
	dir    string
	broker *kafkatest.Broker
	env    []string // more variables for the binary
}

func newRig(t *testing.T, options ...kfake.Opt) *rig {
	t.Parallel()
	return setUp(t, options...)
}

// setUp is newRig for a test that arranges its own concurrency.
func setUp(t *testing.T, options ...kfake.Opt) *rig {
	return &rig{T: t, dir: testkit.Dir(t), broker: kafkatest.New(t, append(options, kfake.SeedTopics(2, "orders", "clicks"))...)}
}

// catalog opens the binary's default catalog.
func (r *rig) catalog() *tabletest.Catalog {
	return tabletest.Open(r, filepath.Join(r.dir, "warehouse"))
}

func (r *rig) writeConfig(text string) {
	require.NoError(r, os.WriteFile(filepath.Join(r.dir, "ingest.yaml"), []byte(text), 0o600))
}

// configure writes a config with one table shop.TOPIC for each "TOPIC" or "TOPIC, further: settings".
func (r *rig) configure(tables ...string) {
	text := fmt.Sprintf("kafka: {brokers: [%q]}\nhttp: {listen: '127.0.0.1:0'}\nshutdown_timeout: 1h\ntables:\n", r.broker.Addr)
	for _, table := range tables {
		topic, settings, _ := strings.Cut(table, ",")
		text += fmt.Sprintf("  - {name: shop.%s, topics: [%[1]s], %s}\n", topic, settings)
	}
	r.writeConfig(text)
}

// Settings for configure.
const (
	often  = ", checkpoint: {interval: 100ms}"
	seldom = ", checkpoint: {interval: 24h}"
)

// timeOf is the Kafka timestamp of the record with that id.
func timeOf(id int) time.Time { return time.Date(2020, 1, 1, 0, 0, id, 0, time.UTC) }

// produce sends the ids [from, to). Record id lands in partition id%2, at offset id/2.
func (r *rig) produce(topic string, from, to int) {
	var records []*kgo.Record
	for id := from; id < to; id++ {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(id % 2), Timestamp: timeOf(id), Value: fmt.Appendf(nil, `{"id":%d}`, id)})
	}
	r.broker.Produce(records...)
}

// send puts values into partition 0 of orders, each in a batch of its own.
func (r *rig) send(values ...string) { r.sendTo("orders", values...) }

func (r *rig) sendTo(topic string, values ...string) {
	for _, value := range values {
		r.broker.Send(topic, value)
	}
}

// output is a stream that may be read while it is written.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer // guarded by mu
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	*rig
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// start runs ingest with the space-separated arguments. That takes about 0.15 s of CPU before the command does anything,
// mostly for iceberg-go to parse Substrait's function definitions, so a test with many starts belongs among the campaigns.
func (r *rig) start(args string) *process { return r.spawn(r.command(strings.Fields(args)...)) }

func (r *rig) command(args ...string) *exec.Cmd {
	cmd := exec.Command(binary(), args...)
	cmd.Env = append(os.Environ(), r.env...)
	return cmd
}

func (r *rig) spawn(cmd *exec.Cmd) *process {
	p := &process{rig: r, cmd: cmd, exited: make(chan struct{})}
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.dir, &p.stdout, &p.stderr
	require.NoError(r, cmd.Start())
	go func() {
		_ = cmd.Wait() // exit reads the status
		close(p.exited)
	}()
	r.Cleanup(func() {
		_ = cmd.Process.Kill() // it has usually exited
		<-p.exited
		if r.Failed() {
			r.Logf("%s\nstdout: %.1500s\nstderr: %.3000s", cmd.Args[1:], &p.stdout, &p.stderr)
		}
	})
	return p
}

type result struct{ stdout, stderr string }

func (p *process) exit(status int) result {
	p.Helper()
	select {
	case <-p.exited:
	case <-time.After(testkit.Patience):
		p.Fatalf("%s did not exit", p.cmd.Args)
	}
	require.Equal(p, status, p.cmd.ProcessState.ExitCode(), "exit status of %s", p.cmd.Args)
	return result{p.stdout.String(), p.stderr.String()}
}

func (r *rig) run(status int, args string) result {
	r.Helper()
	return r.start(args).exit(status)
}

func (p *process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) signal(s os.Signal) { require.NoError(p, p.cmd.Process.Signal(s)) }

// await polls until done, while the process runs.
func (p *process) await(what string, done func() bool) {
	p.Helper()
	for limit := time.After(testkit.Patience); !done(); {
		select {
		case <-p.exited:
			require.True(p, done(), "exited before %s", what)
		case <-limit:
			p.Fatalf("gave up waiting for %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (p *process) awaitLog(pattern string) (match []string) {
	p.Helper()
	re := regexp.MustCompile(pattern)
	p.await(pattern, func() bool { match = re.FindStringSubmatch(p.stderr.String()); return match != nil })
	return match
}

func (p *process) address() string { return p.awaitLog(`"serving HTTP" address=(\S+)\n`)[1] }

func (p *process) get(path string) (status int, body string) {
	response, err := http.Get("http://" + p.address() + path)
	require.NoError(p, err)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// figures are the fields of a table in the JSON of run, status and /api/status.
type figures struct {
	Table, State, Halt, Error string
	Exists                    bool
	Rows, Lag, Snapshots      int
	DeadLetters               int `json:"dead_letters"`
}

func parse[T any](r *rig, text string) (value T) {
	r.Helper()
	require.NoError(r, json.Unmarshal([]byte(text), &value), text)
	return value
}

func (r *rig) tables(text string) []figures { return parse[struct{ Tables []figures }](r, text).Tables }

func (p *process) progress(table int) figures {
	_, body := p.get("/api/status")
	return p.tables(body)[table]
}

// awaitRows waits until this process has committed so many rows to its nth table.
func (p *process) awaitRows(table, rows int) {
	p.Helper()
	p.await(fmt.Sprint(rows, " rows"), func() bool { return p.progress(table).Rows >= rows })
}

// scan returns a table's rows as `ingest scan --json` prints them. Starting the binary costs far more than reading a
// small table, so that is done only for a config that names a catalog.
func (r *rig) scan(table string) []string {
	r.Helper()
	if config, _ := os.ReadFile(filepath.Join(r.dir, "ingest.yaml")); bytes.Contains(config, []byte("catalog:")) {
		return slices.Collect(strings.Lines(r.run(0, "scan --json --table "+table).stdout))
	}
	cat := r.catalog()
	defer cat.Close() // now, so that the binary alone has the database open
	require.True(r, cat.Table(table).Exists(), "no table %s", table)
	return cat.Table(table).JSON()
}

// holds demands exactly these ids, given as pairs of from and to.
func (r *rig) holds(table string, spans ...int) {
	r.Helper()
	var got, want []int
	for _, line := range r.scan(table) {
		got = append(got, parse[struct{ ID int }](r, line).ID)
	}
	for span := range slices.Chunk(spans, 2) {
		for id := span[0]; id < span[1]; id++ {
			want = append(want, id)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	require.Equal(r, want, got)
}

// forget deletes the records before an offset from a partition of orders, as retention would.
func (r *rig) forget(partition int32, before int64) {
	require.NoError(r, r.broker.DeleteRecords("orders", partition, before))
}

// squeeze makes aligned columns comparable.
func squeeze(text string) string { return regexp.MustCompile(` +`).ReplaceAllString(text, " ") }

// disk returns everything under the working directory.
func (r *rig) disk() map[string]string {
	files := map[string]string{}
	require.NoError(r, filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, err error) error {
		if files[path] = ""; err == nil && !entry.IsDir() {
			files[path] = string(must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

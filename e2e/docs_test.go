package e2e

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/config"
)

func TestDocsLinksResolve(t *testing.T) {
	pages := readManual()
	anchors := map[string][]string{}
	for _, page := range pages {
		anchors[page.name] = page.anchors
	}
	inReadme := map[string]bool{"README.md": true}
	for _, page := range pages {
		for _, link := range page.links {
			if strings.Contains(link.text, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link.text, "#")
			target := page.name
			if file != "" {
				target = path.Join(path.Dir(page.name), file)
			}
			_, err := os.Stat("../" + target)
			if assert.NoError(t, err, link.where) && anchor != "" {
				assert.Contains(t, anchors[target], anchor, "%s links to %s", link.where, link.text)
			}
			inReadme[target] = inReadme[target] || page.name == "README.md"
		}
		assert.True(t, inReadme[page.name], "README.md has no link to %s", page.name)
	}
}

func TestDocsConfigsLoad(t *testing.T) {
	found := 0
	for _, page := range readManual() {
		for _, block := range page.blocks {
			if block.language == "yaml" {
				_, err := parseExample(completeExample(block.text))
				assert.NoError(t, err, block.where)
				found++
			}
		}
	}
	require.NotZero(t, found)
}

// completeExample adds what a config cannot do without. A fragment with no top-level key is a table's settings.
func completeExample(text string) string {
	has := func(keys string) bool { return regexp.MustCompile(`(?m)^(` + keys + `):`).MatchString(text) }
	const tables = "tables:\n  - name: shop.orders\n    topics: [orders]\n"
	if !has("kafka|schema_registry|catalog|http|memory|shutdown_timeout|state_dir|defaults|tables") {
		text = tables + "    " + strings.ReplaceAll(text, "\n", "\n    ") + "\n"
	} else if !has("tables") {
		text += tables
	}
	if !has("kafka") {
		text += "kafka: {brokers: [localhost:9092]}\n"
	}
	return text
}

// parseExample sets the variables that have no default. It contacts no service.
func parseExample(text string) (*config.Config, error) {
	return config.Parse("example", []byte(text), func(name string) (string, bool) {
		return "value", strings.Contains(text, "${"+name+"}")
	})
}

func TestDocsMakeTargetsExist(t *testing.T) {
	makefile, found := string(must(os.ReadFile("../Makefile"))), 0
	for _, page := range readManual() {
		for _, call := range callsOf("make", slices.Concat(page.blocks, page.spans)) {
			for _, target := range leadingWords(call.text) {
				assert.True(t, strings.Contains(makefile, "\n"+target+":"), "%s: the Makefile has no target %s", call.where, target)
				found++
			}
		}
	}
	require.NotZero(t, found)
}

// leadingWords returns the arguments before the first flag, variable or PLACEHOLDER.
func leadingWords(args string) []string {
	return strings.Fields(regexp.MustCompile(`^([a-z][\w-]*( +|$))*`).FindString(args))
}

// Calls in running text have placeholders, or lack flags, so they are compared with the help.
func TestDocsCommandsAndFlagsExist(t *testing.T) {
	r := newRig(t)
	helps := map[string]string{}
	for _, page := range readManual() {
		for _, call := range callsOf("ingest", slices.Concat(page.blocks, page.spans)) {
			command := strings.Join(leadingWords(call.text), " ")
			if helps[command] == "" {
				helps[command] = r.run(0, command+" --help").stdout
			}
			assert.Regexp(t, `Usage:\n  `+strings.TrimSpace("ingest "+command)+`\s`, helps[command], call.where)
			for _, flag := range regexp.MustCompile(`(?:^| )(--?[a-z][a-z-]*)`).FindAllStringSubmatch(call.text, -1) {
				assert.Regexp(t, `(?m)^ +(-\w, )?`+flag[1]+`[ ,]`, helps[command], call.where)
			}
		}
	}
	require.NotEmpty(t, helps)
}

// A page's calls run in its order. The README's begin in an empty directory, and the others' beside a daemon.
func TestDocsCommandsRun(t *testing.T) {
	t.Parallel()
	for _, page := range readManual() {
		calls := callsOf("ingest", page.blocks)
		if page.name != "README.md" && len(calls) == 0 {
			continue
		}
		t.Run(page.name, func(t *testing.T) {
			r := docsReader{rig: newRig(t)}
			r.fillTopics()
			if page.name != "README.md" {
				r.startDaemon()
			}
			for _, call := range calls {
				r.follow(call)
			}
			r.holds("shop.orders", 0, 10)
		})
	}
}

// docsReader types what the docs show, with the rig's services in place of theirs.
type docsReader struct {
	*rig
	daemon string // its address
}

// fillTopics gives a record to each topic that the examples read.
func (r *docsReader) fillTopics() {
	r.produce("orders", 0, 10)
	for _, record := range []*kgo.Record{
		{Topic: "pg.public.orders", Key: []byte(`{"id":1}`), Value: []byte(`{"op":"c","before":null,"after":{"id":1,"region":"north"},"source":{"ts_ms":1577836800000}}`)},
		{Topic: "outbox.event.order", Value: []byte(`{"id":1}`), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte("first")}}},
	} {
		must(r.broker.Admin.CreateTopic(r.Context(), 1, 1, nil, record.Topic))
		r.broker.Produce(record)
	}
}

func (r *docsReader) startDaemon() {
	r.configure("orders" + often)
	p := r.start("run")
	p.awaitRows(0, 10)
	r.daemon = p.awaitLog(`"serving HTTP" address=(\S+)\n`)[1]
	r.editConfig("127.0.0.1:0", r.daemon) // where `ingest doctor` looks
}

func (r *docsReader) follow(call excerpt) {
	r.Logf("%s: ingest %s", call.where, call.text)
	args := strings.Fields(call.text)
	for i := 1; i < len(args); i++ {
		require.NotRegexp(r, `["'$=]`, args[i], "this test knows only plain arguments")
		switch args[i-1] {
		case "--brokers":
			args[i] = r.broker.Addr
		case "--url":
			args[i] = r.daemon
		case "--group":
			var caughtUp kadm.Offsets
			caughtUp.AddOffset("orders", 0, 5, -1)
			caughtUp.AddOffset("orders", 1, 5, -1)
			require.NoError(r, r.broker.Admin.CommitAllOffsets(r.Context(), args[i], caughtUp))
		case "-c", "--config":
			if !r.copyExample(args[i]) {
				r.Log("not run: it needs other services than Kafka")
				return
			}
		}
	}
	switch {
	case args[0] == "demo":
		args = append(args, "--duration", "200ms")
	case args[0] == "run" && !slices.Contains(args, "--until-caught-up"):
		args = append(args, "--until-caught-up")
	case args[0] == "doctor":
		require.NotEmpty(r, r.daemon, "this page's calls run without a daemon")
	}
	out := r.spawn(r.command(args...)).exit(0).stdout
	require.NotEmpty(r, out)
	require.NotContains(r, out, "Committed 0 rows")
}

// copyExample puts a file of configs/ into the working directory, if the rig has all that it needs.
func (r *docsReader) copyExample(name string) (ok bool) {
	if !strings.HasPrefix(name, "configs/") {
		return true // an earlier call has written it
	}
	text := strings.ReplaceAll(string(must(os.ReadFile("../"+name))), "localhost:9092", r.broker.Addr)
	cfg, err := parseExample(text)
	require.NoError(r, err)
	if !slices.Equal(cfg.Kafka.Brokers, []string{r.broker.Addr}) || cfg.Catalog.URI != config.Default().Catalog.URI ||
		strings.Contains(cfg.Catalog.Warehouse, "://") || len(cfg.Registry.URLs) > 0 {
		return false
	}
	require.NoError(r, os.MkdirAll(filepath.Join(r.dir, "configs"), 0o700))
	require.NoError(r, os.WriteFile(filepath.Join(r.dir, name), []byte(text+"http: {listen: off}\n"), 0o600))
	return true
}

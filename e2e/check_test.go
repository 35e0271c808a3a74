package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

func TestCheckChangesNothing(t *testing.T) {
	r := newRig(t)
	r.configure("orders, schema: {total: 'decimal(12,2)'}, partition_by: [day(at)]", "clicks, start: latest")
	r.send(`{"id":1,"at":"2026-03-01T08:00:00Z","total":1.5,"tags":["a"]}`, `{"id":2,"total":"much"}`)
	before := r.disk()
	out := r.run(0, "check")
	require.Empty(t, out.stderr)
	for _, line := range []string{
		"kafka: ok", "catalog: ok", "shop.orders would be created", " id long", " at timestamptz", " total decimal(12, 2)", " tags list<string>",
		"partitioned by: day(at)", "bad records: 1 ", "exactly once", "no record to infer columns from",
	} {
		require.Contains(t, squeeze(out.stdout), line)
	}
	require.Equal(t, before, r.disk())
	require.Empty(t, must(r.broker.Admin.ListGroups(t.Context())))

	r.run(0, "run --until-caught-up --table shop.orders")
	r.send(`{"id":3,"note":"new"}`)
	before = r.disk()
	require.Contains(t, squeeze(r.run(0, "check").stdout), " note string (would be added)\n")
	require.True(t, r.tables(r.run(0, "check --json").stdout)[0].Exists)
	require.Equal(t, before, r.disk())
}

func TestMissingTopic(t *testing.T) {
	r := newRig(t, kfake.AllowAutoTopicCreation())
	r.configure("odrers")
	const why = `no such topic "odrers": create it, or correct its name`
	require.Contains(t, r.run(1, "check").stdout, why)
	require.Contains(t, r.run(1, "status").stdout, why)
	require.Contains(t, r.run(1, "run --until-caught-up").stderr, why)
	require.Nil(t, r.broker.TopicInfo("odrers"))
}

func TestUnreachableBroker(t *testing.T) {
	r := newRig(t)
	// A listener that hangs up keeps the port from other tests.
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	r.broker.Addr = listener.Addr().String()
	r.configure("orders")
	out := r.run(1, "check").stdout
	require.Regexp(t, `\nkafka: .{20,}\ncatalog: ok\n$`, out)
}

func TestWrongUsage(t *testing.T) {
	r := newRig(t)
	wrong := func(cases map[string]string) {
		for args, why := range cases {
			out := r.run(2, args)
			require.Contains(t, out.stderr, why, args)
			require.Empty(t, out.stdout, args)
		}
	}
	require.Contains(t, r.run(0, "--help").stdout, "demo")
	wrong(map[string]string{
		"rnu":                            "run",
		"run --fast":                     "ingest run --help",
		"run":                            "there is no ingest.yaml",
		"scan":                           "--table",
		"scan -c other.yaml":             "other.yaml",
		"run --brokers " + r.broker.Addr: "topic",
		"offsets":                        "offsets show",
		"offsets set":                    "accept-loss",
		"offsets set --to yesterday":     "is not earliest, latest or a time",
		"status --log-level loud":        "loud",
	})
	r.configure("orders", "clicks")
	wrong(map[string]string{
		"scan":                    "choose one with --table",
		"offsets set --to latest": "choose one with --table",
		"run --table shop.order":  "it has: shop.orders, shop.clicks",
		"run -c ingest.yaml --topic orders --brokers " + r.broker.Addr: "not both",
	})
	r.configure("orders, partiton_by: [id]")
	wrong(map[string]string{"check": "ingest.yaml:5:", "run": "partition_by"})
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	r := newRig(t)
	const hostile = `x\u001b[2J\u009b31m\u007f\u202e\r\u0007`
	r.send(`{"`+hostile+`":1,"text":"`+hostile+`"}`, `{"`+hostile+`":{"`+hostile+`":2}}`, "\x1b[2J\x9b")
	harmless := func(status int, commands ...string) {
		for _, args := range commands {
			out := r.run(status, args)
			require.Contains(t, out.stdout+out.stderr, "[2J", "%s should show the text, escaped", args)
			require.NotRegexp(t, `[\x00-\x09\x0b-\x1f\x7f-\x9f\x{202e}]`, out.stdout+out.stderr, args)
		}
	}
	r.configure("orders, on_error: halt")
	harmless(1, "check", "run --until-caught-up", "run --until-caught-up --json")
	r.configure("orders")
	harmless(0, "check", "check --json")
	r.run(0, "run --until-caught-up")
	harmless(0, "scan", "scan --json", "scan --table shop.orders_dlq", "scan --table shop.orders_dlq --json")
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	r := newRig(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "the right one"))
	catalog := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer catalog.Close()
	config := fmt.Sprintf(`kafka: {brokers: [%q], sasl: {mechanism: plain, username: ann, password: SECRET-1}}
catalog: {uri: %q, properties: {token: SECRET-2, s3.secret-access-key: SECRET-3, s3.access-key-id: id}}
http: {listen: '127.0.0.1:0'}
tables: [{name: shop.orders, topics: [orders]}]
`, r.broker.Addr, catalog.URL)
	r.writeConfig(config)
	var printed []any
	for _, args := range []string{"check", "check --json", "status", "offsets show", "scan"} {
		printed = append(printed, r.run(1, args+" --log-level debug"))
	}
	p := r.start("run --log-level debug")
	p.awaitLog("retrying")
	_, page := p.get("/api/status")
	p.signal(syscall.SIGTERM)
	printed = append(printed, page, p.exit(0))

	r.writeConfig(config + "defaults: {pasword: SECRET-4}\n")
	printed = append(printed, r.run(2, "check"))
	r.writeConfig("kafka: {sasl: {password: SECRET-5\n]")
	printed = append(printed, r.run(2, "check"))
	require.NotContains(t, fmt.Sprint(printed...), "SECRET")
}

//go:build interop

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const prometheusConfigs = "../configs/prometheus/"

func readText(path string) string { return string(must(os.ReadFile(path))) }

type rule struct {
	Alert, Record, Expr string
	Labels, Annotations map[string]string
}

func rules(t *testing.T) (all []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	require.NoError(t, yaml.Unmarshal([]byte(readText(prometheusConfigs+"alerts.yml")), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	require.NotEmpty(t, all)
	return all
}

func TestAlertsPassPromtool(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"check config --lint-fatal prometheus.yml", "test rules alerts_test.yml"} {
		cmd := exec.Command(installed(t, "promtool"), strings.Fields(args)...)
		cmd.Dir = prometheusConfigs
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "promtool %s\n%s", args, out)
	}
}

func TestAlertsHaveTestsAndRunbooks(t *testing.T) {
	var file struct {
		Tests []struct {
			Input []any `yaml:"input_series"`
			Cases []struct {
				Alertname string
				Expected  []any `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(readText(prometheusConfigs+"alerts_test.yml")), &file))
	var firing, quiet, runbooks, alerts []string
	for _, test := range file.Tests {
		for _, c := range test.Cases {
			if len(c.Expected) > 0 {
				firing = append(firing, c.Alertname)
			} else if len(test.Input) > 0 {
				quiet = append(quiet, c.Alertname)
			}
		}
	}
	for _, heading := range regexp.MustCompile(`(?m)^### (\w+)\n\n.+\n\n1\. `).FindAllStringSubmatch(readText("../docs/runbooks.md"), -1) {
		runbooks = append(runbooks, heading[1])
	}
	for _, r := range rules(t) {
		if r.Alert == "" {
			continue
		}
		alerts = append(alerts, r.Alert)
		assert.Contains(t, firing, r.Alert, "no test in which it fires")
		assert.Contains(t, quiet, r.Alert, "no test in which it stays quiet")
		assert.Contains(t, []string{"delay", "data_loss", "recovery"}, r.Labels["risk"], r.Alert)
		assert.Contains(t, []string{"critical", "warning"}, r.Labels["severity"], r.Alert)
		assert.Equal(t, "docs/runbooks.md#"+strings.ToLower(r.Alert), r.Annotations["runbook_url"])
	}
	assert.ElementsMatch(t, alerts, runbooks)
	assert.Subset(t, alerts, quiet, "an alert that does not exist is always quiet")
}

type prometheus struct {
	*process
	origin string
}

// prometheus runs the shipped config against the daemon, only faster.
func (p *process) prometheus() prometheus {
	faster := strings.NewReplacer(
		"127.0.0.1:9464", strings.TrimPrefix(p.origin(), "http://"),
		"scrape_interval: 15s", "evaluation_interval: 1s\n  scrape_interval: 250ms",
		"interval: 1m", "interval: 1s")
	for _, name := range []string{"prometheus.yml", "alerts.yml"} {
		require.NoError(p, os.WriteFile(filepath.Join(p.dir, name), []byte(faster.Replace(readText(prometheusConfigs+name))), 0o600))
	}
	server := p.spawn(exec.Command(installed(p, "prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:0"))
	server.awaitLog("ready to receive web requests")
	return prometheus{server, "http://" + server.awaitLog(`"Listening on".* address=(\S+)\s`)[1]}
}

// query returns the labels of each series that has a number for its value.
func (p prometheus) query(expr string) (series []map[string]string) {
	response, err := http.PostForm(p.origin+"/api/v1/query", url.Values{"query": {expr}})
	require.NoError(p, err)
	defer response.Body.Close()
	body := string(must(io.ReadAll(response.Body)))
	require.Equal(p, http.StatusOK, response.StatusCode, "%s\n%s", expr, body)
	answer := parse[struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]any
			}
		}
	}](p.rig, body)
	for _, result := range answer.Data.Result {
		if result.Value[1] != "NaN" {
			series = append(series, result.Metric)
		}
	}
	return series
}

// awaitData waits until each query has had an answer, and names the one that has none.
func (p prometheus) awaitData(queries []string) {
	p.Helper()
	require.NotEmpty(p, queries)
	for _, query := range queries {
		p.await("data for "+query, func() bool { return len(p.query(query)) > 0 })
	}
}

func TestDashboardAndAlertsOnARealPrometheus(t *testing.T) {
	r := newRig(t)
	r.configure("orders, event_time: at, schema: {at: timestamptz}, checkpoint: {interval: 500ms}", "clicks, on_error: halt, format: json, schema: {id: boolean}")
	r.trickle("orders")
	r.produce("clicks", 2, 4)
	daemon := r.start("run")
	server := daemon.prometheus()

	dashboard := parse[struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}](r, readText("../configs/grafana/dashboard.json"))
	expand := strings.NewReplacer("$job", "ingest", "$table", `shop\\.orders`, "$__rate_interval", "1m", "$__range", "3h").Replace
	var layers, queries []string
	for _, panel := range dashboard.Panels {
		if panel.Type == "row" {
			layers = append(layers, panel.Title)
			continue
		}
		require.NotEmpty(t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			queries = append(queries, expand(target.Expr))
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			call := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(expand(variable.Query))
			require.NotNil(t, call, variable.Query)
			queries = append(queries, fmt.Sprintf("count by (%s) (%s) unless on (%[1]s) vector(0)", call[2], call[1])) // only series with that label
		}
	}
	require.Equal(t, []string{"SLO", "Source", "Job", "Sink"}, layers)
	server.awaitData(queries)

	// promtool's series are made up. Here each that a rule selects must exist, with those labels.
	selector := regexp.MustCompile(`\b(?:ingest_\w+|up\b)(?:\{[^}]*\})?`)
	recorded := regexp.MustCompile(`\w+:\w+:\w+`)
	var selectors, records []string
	for _, rule := range rules(t) {
		server.query(rule.Expr)
		selectors = append(selectors, selector.FindAllString(recorded.ReplaceAllString(rule.Expr, ""), -1)...)
		selectors = append(selectors, regexp.MustCompile(`\bingest_\w+`).FindAllString(recorded.ReplaceAllString(rule.Annotations["summary"], ""), -1)...)
		assert.Subset(t, records, recorded.FindAllString(rule.Expr+" "+rule.Annotations["summary"], -1), "it uses a series that no rule before it records")
		records = append(records, rule.Record)
	}
	server.awaitData(selectors)

	const halted = `ALERTS{alertname="IngestTableHalted"}`
	server.awaitData([]string{halted})
	require.Equal(t, []map[string]string{{"table": "shop.clicks"}}, server.query("count by (table) ("+halted+")"))
}

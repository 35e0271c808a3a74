package server

import (
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
	"ingest/internal/daemon/metrics"
)

const secret = "ann@example.com"

// fillTexts puts the secret in every text below v that is not tagged as public, and returns the names of those that are.
func fillTexts(v reflect.Value) (public []string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(secret)
	case reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		return fillTexts(v.Index(0))
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.Tag.Get("public") != "" {
				public = append(public, v.Type().Name()+"."+field.Name)
			} else if field.IsExported() {
				public = append(public, fillTexts(v.Field(i))...)
			}
		}
	}
	return public
}

// ask sends a request to the routes of a listener on ip, whose table has the secret in every text.
func ask(ip, state, host, path string) *httptest.ResponseRecorder {
	meter := metrics.NewTable(metrics.Config{Name: "a.b", Describe: func(r *health.Report) {
		fillTexts(reflect.ValueOf(r).Elem())
		r.State, r.Group.Fallback, r.Source.Silence = state, true, 100
		r.Store.Failing, r.Catalog.Failing = 100, 100
	}})
	routes := Handler(func() []*metrics.Table { return []*metrics.Table{meter} }, prometheus.NewRegistry())
	got, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	request.Host, request.RemoteAddr = host, "127.0.0.1:5000"
	guard("own-name:9464", net.ParseIP(ip), routes).ServeHTTP(got, request)
	return got
}

func TestOnlyLoopbackServesTheTextOfRecords(t *testing.T) {
	for _, state := range []string{"halted", "retrying", "running"} {
		for _, path := range []string{"/", "/metrics", "/healthz", "/readyz", "/api/status", "/api/status?brief", "/api/status?table=a.b"} {
			for _, ip := range []string{"0.0.0.0", "::", "192.0.2.1"} {
				for _, host := range []string{"localhost", "ingest-0.ingest:9464"} {
					got := ask(ip, state, host, path)
					require.Equal(t, http.StatusOK, got.Code)
					require.NotContains(t, got.Body.String(), secret, path)
				}
			}
		}
		require.Contains(t, ask("127.0.0.1", state, "localhost", "/api/status").Body.String(), `"unknown_fields":["`+secret)
	}
	body := ask("0.0.0.0", "halted", "ingest-0", "/api/status").Body.String()
	require.Contains(t, body, `"table":"a.b","state":"halted"`)
	require.Regexp(t, `"cause":"halted".*"evidence":"[^"]*ingest status`, body)
}

// Before a text joins this list, make sure that no record can supply it.
func TestPublicTexts(t *testing.T) {
	require.ElementsMatch(t, []string{
		"Progress.Table", "Progress.State", "Progress.Router", "Report.Planned", "GroupReport.Role", "GroupReport.Member", "GroupReport.Committer",
		"MemberReport.Name", "MemberReport.Host", "MemberReport.Assigned", "SourceReport.RetentionBy", "PartitionReport.Topic",
		"StageReport.Name", "StageReport.Backpressure", "RecordReport.Reasons", "RecordReport.AllReasons",
	}, fillTexts(reflect.ValueOf(&health.Report{}).Elem()))
}

func TestLoopbackRefusesAForeignHost(t *testing.T) {
	for _, ip := range []string{"127.0.0.1", "::1"} {
		for _, host := range []string{"localhost", "LocalHost.:80", "127.0.0.1:9464", "[::1]:9464", "[::1]", "own-name:9464"} {
			require.Contains(t, ask(ip, "halted", host, "/api/status").Body.String(), secret, host)
		}
		for _, host := range []string{"ops.example", "localhost.example:9464", "127.0.0.1.example", "192.0.2.1:9464", "0.0.0.0:9464"} {
			for _, path := range []string{"/", "/metrics", "/api/status"} {
				require.Equal(t, http.StatusMisdirectedRequest, ask(ip, "halted", host, path).Code, host)
			}
			require.Equal(t, http.StatusOK, ask(ip, "halted", host, "/healthz").Code)
			require.Equal(t, http.StatusOK, ask(ip, "halted", host, "/readyz").Code)
		}
	}
}

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAProxyMustSendALoopbackHost(t *testing.T) {
	r := newRig(t)
	r.configure("orders, on_error: halt, schema: {id: long}")
	r.send(`{"id":"ann@example.com"}`)
	daemon := r.start("run")
	daemon.await("the halt", func() bool { return daemon.progress(0).State == "halted" })
	proxy := func(host string) string {
		forward := httputil.NewSingleHostReverseProxy(must(url.Parse("http://" + daemon.address())))
		return r.serve(func(w http.ResponseWriter, request *http.Request) {
			request.Host = host
			forward.ServeHTTP(w, request)
		}).URL
	}
	out := r.run(1, "doctor --url "+proxy("ops.example"))
	require.NotContains(t, out.stdout+out.stderr, "ann@")
	require.Contains(t, out.stderr, "Host: localhost")
	require.Contains(t, r.run(0, "doctor --url "+proxy("localhost")).stdout, "ann@example.com")
}

func TestADaemonNeedsItsListenAddress(t *testing.T) {
	r := newRig(t)
	r.produce("orders", 0, 2)
	configure := func(listen any) {
		const config = "kafka: {brokers: %q}\nhttp: {listen: %q}\ntables: [{name: shop.orders, topics: orders}]"
		r.writeConfig(fmt.Sprintf(config, r.broker.Addr, listen))
	}
	configure(r.serve(http.NotFound).Listener.Addr())
	require.Contains(t, r.run(0, "run --until-caught-up").stderr, "serving HTTP")
	require.Regexp(t, `http.listen: .*in use; set it to a free address`, r.run(1, "run").stderr)
	for _, remedy := range []string{"127.0.0.1:0", "off"} {
		configure(remedy)
		r.start("run").awaitLog("msg=started")
	}
}

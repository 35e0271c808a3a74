package server

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
)

const foreignHost = "this daemon listens on loopback, and answers only to a loopback host name; " +
	"ask for localhost, or have the proxy send the header `Host: localhost`"

type localKey struct{}

// isLocal reports whether a request came to a loopback listener, with a loopback host name.
// Only such a request may be shown the text of records.
func isLocal(r *http.Request) bool { return r.Context().Value(localKey{}) != nil }

// guard marks the local requests of a listener on address, which is bound to ip. On loopback it refuses the others: a web
// page can point its own host name at 127.0.0.1 and then read the answers (DNS rebinding), but its requests carry that name.
func guard(address string, ip net.IP, next http.Handler) http.Handler {
	if !ip.IsLoopback() {
		return next
	}
	own := hostName(address)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch host := hostName(r.Host); {
		case host == own, host == "localhost", net.ParseIP(host).IsLoopback():
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), localKey{}, true)))
		case r.URL.Path == "/healthz", r.URL.Path == "/readyz": // a probe forwarded by a sidecar has the pod's address as its host
			next.ServeHTTP(w, r)
		default:
			http.Error(w, foreignHost, http.StatusMisdirectedRequest)
		}
	})
}

func hostName(address string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: address}).Hostname()), ".")
}

package storage

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/oauth2"
)

// attempts bounds each SDK's own retries. Callers retry through longer outages.
const attempts = 3

// network is what all tables of a catalog share: connections, and the
// credentials of the environment.
type network struct {
	transport *http.Transport

	mu           sync.Mutex
	aws          *aws.Config // guarded by mu, like the fields below
	awsTransport *http.Transport
	roles        map[string]aws.CredentialsProvider
}

func newNetwork() *network {
	t := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
	}
	tune(t)
	return &network{transport: t, roles: map[string]aws.CredentialsProvider{}}
}

func tune(t *http.Transport) {
	t.MaxIdleConns, t.MaxIdleConnsPerHost, t.IdleConnTimeout = 256, 64, time.Minute
	t.ResponseHeaderTimeout = 2 * time.Minute
	t.DisableCompression = true
}

// Close closes the idle connections, which a Store shares with those that Vended made from it.
func (n *network) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.transport.CloseIdleConnections()
	if n.awsTransport != nil {
		n.awsTransport.CloseIdleConnections()
	}
}

// loginContext returns a context for OAuth2 token sources. They keep it for ever, so it must not be a request's.
func (n *network) loginContext() context.Context {
	return context.WithValue(context.Background(), oauth2.HTTPClient, &http.Client{Transport: n.transport, Timeout: time.Minute})
}

// tokenTransport puts the current token on each request, so that a grant can
// change in the middle of an upload.
type tokenTransport struct {
	next   http.RoundTripper
	access access
	attach func(*http.Request, properties)
}

func (t tokenTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.send(req.Clone(req.Context()))
	if err != nil || resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden || !t.access.reject() {
		return resp, err
	}
	again := req.Clone(req.Context())
	if req.Body != nil && req.Body != http.NoBody {
		if req.GetBody == nil {
			return resp, nil
		}
		if again.Body, err = req.GetBody(); err != nil {
			return resp, nil
		}
	}
	_ = resp.Body.Close()
	return t.send(again)
}

func (t tokenTransport) send(req *http.Request) (*http.Response, error) {
	props, err := t.access.fresh(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	t.attach(req, props)
	return t.next.RoundTrip(req)
}

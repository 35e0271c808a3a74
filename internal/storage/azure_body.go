package storage

import (
	"io"
	"net/http"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
)

// lendBody is a pipeline policy that cuts off net/http's access to a request's body
// when each attempt ends. Otherwise net/http may go on reading the body after the
// response, while Azure's SDK rewinds it for a retry or frees its buffer.
type lendBody struct{}

func (lendBody) Do(req *policy.Request) (*http.Response, error) {
	raw := req.Raw()
	rewind := raw.GetBody
	if raw.Body == nil || rewind == nil {
		return req.Next()
	}
	lent := &lentBody{body: raw.Body}
	defer func() { lent.end() }()
	raw.Body = lent
	// A transport that sends the request again gets the same reader from the SDK.
	raw.GetBody = func() (io.ReadCloser, error) {
		lent.end()
		body, err := rewind()
		lent = &lentBody{body: body}
		return lent, err
	}
	return req.Next()
}

type lentBody struct {
	mu   sync.Mutex
	body io.Reader // nil once the attempt has ended
}

func (b *lentBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.body == nil {
		return 0, io.EOF // net/http fails a request that is shorter than its Content-Length
	}
	return b.body.Read(p)
}

// Close leaves the body to the SDK, which closes it after the last attempt.
func (*lentBody) Close() error { return nil }

func (b *lentBody) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.body = nil
}

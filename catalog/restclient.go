package catalog

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	sigv4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"golang.org/x/net/http/httpguts"

	"ingest/internal/storage"
)

const (
	defaultRESTTimeout = time.Minute
	maxRESTResponse    = 1 << 30
	statusTokenExpired = 419 // the REST specification's own
)

// restClient makes authenticated requests. It repeats one only after its token
// was turned down, when the server cannot have acted on it.
type restClient struct {
	http      *http.Client
	files     *storage.Store // for AWS credentials and for redaction
	props     map[string]string
	header    http.Header
	tokenURL  string
	signer    *sigv4.Signer // nil without SigV4
	loggingIn chan struct{} // holds a value during a login
	token     atomic.Pointer[token]
}

func newRESTClient(base *url.URL, props map[string]string, files *storage.Store) (*restClient, error) {
	timeout := defaultRESTTimeout
	if value := props["rest.client.socket-timeout-ms"]; value != "" {
		ms, err := strconv.ParseInt(value, 10, 32)
		if err != nil || ms < 1 {
			return nil, fmt.Errorf("property rest.client.socket-timeout-ms is %q; use a positive number of milliseconds", value)
		}
		timeout = time.Duration(ms) * time.Millisecond
	}
	c := &restClient{
		http: &http.Client{
			Timeout:   timeout,
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: maxCalls, IdleConnTimeout: time.Minute},
			// A redirect can turn a commit into a load, whose answer reads as success.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		files: files, props: props,
		header: http.Header{
			"User-Agent": {"ingest"}, "Accept": {"application/json"}, "X-Iceberg-Access-Delegation": {"vended-credentials"},
		},
		tokenURL:  cmp.Or(props["oauth2-server-uri"], strings.TrimRight(base.String(), "/")+"/v1/oauth/tokens"),
		loggingIn: make(chan struct{}, 1),
	}
	for key, value := range props {
		if name, ok := strings.CutPrefix(key, "header."); ok {
			if value = strings.TrimSpace(value); !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return nil, fmt.Errorf("property %q is not a valid HTTP header; use a plain name and one line of text", key)
			}
			c.header.Set(name, value)
		}
	}
	if value := strings.TrimSpace(props["token"]); value != "" {
		c.token.Store(&token{value: value})
	}
	if kind := strings.ToLower(props["rest.auth.type"]); !slices.Contains([]string{"", "none", "oauth2", "sigv4"}, kind) {
		return nil, fmt.Errorf("property rest.auth.type is %q; use none, oauth2 or sigv4", kind)
	}
	if on, _ := strconv.ParseBool(props["rest.sigv4-enabled"]); on || strings.EqualFold(props["rest.auth.type"], "sigv4") {
		c.signer = sigv4.NewSigner()
	}
	return c, nil
}

// restError is an answer other than success.
type restError struct {
	status        int
	kind, message string // kind is empty unless the answer is an Iceberg error
}

func (e *restError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the catalog answered %d %s", e.status, cmp.Or(e.kind, http.StatusText(e.status))))
	if e.message != "" {
		text += ": " + e.message
	}
	if e.status == http.StatusUnauthorized {
		text += "; check the properties token and credential"
	}
	return text
}

func newRESTError(status int, body []byte) *restError {
	var iceberg struct {
		Error struct{ Type, Message string }
	}
	var other struct {
		Error, Message string
		Description    string `json:"error_description"`
	}
	// Try both error formats. Whichever does not match leaves its fields empty.
	_, _ = json.Unmarshal(body, &iceberg), json.Unmarshal(body, &other)
	message := cmp.Or(iceberg.Error.Message, strings.TrimSpace(other.Error+" "+other.Description), other.Message)
	return &restError{status: status, kind: oneLine(iceberg.Error.Type), message: oneLine(message)}
}

// oneLine makes a server's text safe for a log or a terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

func status(err error) int {
	if e, ok := errors.AsType[*restError](err); ok {
		return e.status
	}
	return 0
}

// withoutStatus hides the status of an answer that says nothing about a table or a commit, such as a failed login's.
func withoutStatus(err error) error {
	if status(err) != 0 {
		return errors.New(err.Error())
	}
	return err
}

// call sends in, if any, as JSON and decodes the answer into out, if any.
func (c *restClient) call(ctx context.Context, method, address string, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return refused(err)
		}
	}
	var stale *token
	for {
		tok, err := c.currentToken(ctx, stale)
		if err != nil {
			return c.files.Redact(err)
		}
		err = c.send(ctx, method, address, "application/json", tok.value, body, out)
		if s := status(err); stale != nil || c.props["credential"] == "" || s != http.StatusUnauthorized && s != statusTokenExpired {
			return c.files.Redact(err, tok.value)
		}
		stale = tok
	}
}

func (c *restClient) send(ctx context.Context, method, address, contentType, bearer string, body []byte, out any) error {
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = c.header.Clone()
	req.Header.Set("Content-Type", contentType)
	if bearer != "" {
		req.Header.Set("Authorization", "Bearer "+bearer)
	}
	if c.signer != nil {
		if err := c.sign(req, body); err != nil {
			return fmt.Errorf("sign the request: %w", err)
		}
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxRESTResponse))
	switch {
	case err != nil:
		return fmt.Errorf("read the catalog's answer: %w", err)
	case resp.StatusCode/100 != 2:
		return newRESTError(resp.StatusCode, data)
	case out == nil:
		return nil
	}
	if answer, ok := out.(*tableResponse); ok {
		err = answer.decode(data)
	} else {
		err = json.Unmarshal(data, out)
	}
	if err != nil {
		return fmt.Errorf("the answer is not an Iceberg catalog's; check the uri: %w", err)
	}
	return nil
}

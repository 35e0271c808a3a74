package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

type token struct {
	value string
	due   time.Time // when to replace it; zero for never
}

func (c *restClient) sign(req *http.Request, body []byte) error {
	cfg, err := c.files.AWS(req.Context(), "rest")
	if err != nil {
		return err
	}
	region := cmp.Or(c.props["rest.signing-region"], cfg.Region)
	if region == "" {
		return refused(errors.New("no AWS region; set the property rest.signing-region"))
	}
	keys, err := cfg.Credentials.Retrieve(req.Context())
	if err != nil {
		return err
	}
	// As in Iceberg's Java client, the bearer token moves to another header, since the signature needs Authorization.
	if bearer := req.Header.Get("Authorization"); bearer != "" {
		req.Header.Set("Original-Authorization", bearer)
	}
	sum := sha256.Sum256(body)
	hash := hex.EncodeToString(sum[:])
	req.Header.Set("X-Amz-Content-Sha256", hash)
	return c.signer.SignHTTP(req.Context(), keys, req, hash, cmp.Or(c.props["rest.signing-name"], "execute-api"), region, time.Now())
}

// currentToken returns the bearer token. If there is a credential, it first logs in when the
// token is missing, is about to expire, or is stale, the one that the server has just rejected.
func (c *restClient) currentToken(ctx context.Context, stale *token) (*token, error) {
	good := func(t *token) bool { return t != nil && t != stale && (t.due.IsZero() || time.Now().Before(t.due)) }
	if t := c.token.Load(); good(t) || c.props["credential"] == "" {
		return cmp.Or(t, &token{}), nil
	}
	select {
	case c.loggingIn <- struct{}{}:
		defer func() { <-c.loggingIn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if t := c.token.Load(); good(t) {
		return t, nil
	}
	t, err := c.login(ctx)
	if status(err) != 0 {
		return nil, fmt.Errorf("log in with the property credential: %w", withoutStatus(err))
	} else if err != nil {
		return nil, fmt.Errorf("log in: %w", err)
	}
	c.token.Store(t)
	return t, nil
}

func (c *restClient) login(ctx context.Context) (*token, error) {
	form := url.Values{"grant_type": {"client_credentials"}, "scope": {cmp.Or(c.props["scope"], "catalog")}}
	if id, secret, ok := strings.Cut(strings.TrimSpace(c.props["credential"]), ":"); ok {
		form.Set("client_id", id)
		form.Set("client_secret", secret)
	} else {
		form.Set("client_secret", id)
	}
	for _, key := range []string{"audience", "resource"} {
		if value := c.props[key]; value != "" {
			form.Set(key, value)
		}
	}
	var answer struct {
		Token    string      `json:"access_token"`
		Lifetime json.Number `json:"expires_in"`
	}
	asked := time.Now()
	body := []byte(form.Encode())
	if err := c.send(ctx, http.MethodPost, c.tokenURL, "application/x-www-form-urlencoded", "", body, &answer); err != nil {
		return nil, err
	}
	if answer.Token == "" {
		return nil, errors.New("the answer holds no access_token; check oauth2-server-uri")
	}
	t := &token{value: answer.Token}
	if seconds, _ := answer.Lifetime.Float64(); seconds > 0 {
		lifetime := time.Duration(seconds * float64(time.Second))
		t.due = asked.Add(lifetime - min(lifetime/4, time.Minute))
	}
	return t, nil
}

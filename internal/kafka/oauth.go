package kafka

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"ingest/internal/config"
)

const (
	// credentialTimeout bounds a request for a token or for AWS credentials.
	credentialTimeout = 30 * time.Second
	// assumedTokenLife applies when the token endpoint does not state one.
	assumedTokenLife = time.Minute
)

func newOAuth(cfg config.SASL) (sasl.Mechanism, error) {
	var token func(context.Context) (string, error)
	switch {
	case cfg.TokenFile != "":
		token = func(context.Context) (string, error) { return readToken(cfg.TokenFile) }
		if _, err := readToken(cfg.TokenFile); err != nil {
			return nil, err
		}
	case cfg.TokenURL != "":
		token = newTokenCache(cfg).get
	default:
		return oauth.Auth{Token: cfg.Token, Extensions: cfg.Extensions}.AsMechanism(), nil
	}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		t, err := token(ctx)
		return oauth.Auth{Token: t, Extensions: cfg.Extensions}, err
	}), nil
}

func readToken(path string) (string, error) {
	data, err := readFile("kafka.sasl.token_file", path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(string(data))
	if token == "" {
		return "", fmt.Errorf("kafka.sasl.token_file: %s is empty", path)
	}
	return token, nil
}

// A tokenCache gets tokens by the client-credentials grant. oauth2's own
// cache would tie every request to one context, and hand out a token seconds
// before it expires, when the broker ends the session.
type tokenCache struct {
	grant clientcredentials.Config
	now   func() time.Time

	lock      chan struct{} // a mutex that a cancelled login stops waiting for; guards the rest
	token     string
	refreshAt time.Time
	expiresAt time.Time
}

func newTokenCache(cfg config.SASL) *tokenCache {
	return &tokenCache{
		grant: clientcredentials.Config{
			TokenURL:     cfg.TokenURL,
			ClientID:     cfg.ClientID,
			ClientSecret: cfg.ClientSecret,
			Scopes:       strings.Fields(cfg.Scope),
		},
		now:  time.Now,
		lock: make(chan struct{}, 1),
	}
}

func (c *tokenCache) get(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return "", tokenError(ctx.Err())
	}
	if c.now().Before(c.refreshAt) {
		return c.token, nil
	}
	t, err := c.grant.Token(ctx)
	now := c.now()
	if err != nil {
		if now.Before(c.expiresAt) {
			return c.token, nil // the endpoint has until then to recover
		}
		return "", tokenError(err)
	}
	life := assumedTokenLife
	if !t.Expiry.IsZero() {
		life = time.Until(t.Expiry)
	}
	c.token, c.refreshAt, c.expiresAt = t.AccessToken, now.Add(life/4*3), now.Add(life)
	return c.token, nil
}

// tokenError leaves out the URL and the response body, which can hold secrets. It does not wrap its cause, which could
// then be mistaken for a broker's failure.
func tokenError(err error) error {
	cause := err.Error()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		cause = fmt.Sprintf("status %d, error %q; check client_id, client_secret and scope", refusal.Response.StatusCode, refusal.ErrorCode)
	} else if urlErr, ok := errors.AsType[*url.Error](err); ok {
		cause = urlErr.Err.Error()
	}
	return &credentialError{"get a token from kafka.sasl.token_url: " + cause}
}

package config

import (
	"slices"
	"strings"
)

func (d *decoder) sasl(s *SASL, n *node) {
	mechanisms := []string{Plain, ScramSHA256, ScramSHA512, OAuthBearer, AWSMSKIAM}
	known := keys{
		"mechanism":         d.enum(&s.Mechanism, mechanisms, "gssapi", "kerberos"),
		"username":          d.text(&s.Username),
		"password":          d.secret(&s.Password),
		"token":             d.text(&s.Token),
		"token_file":        d.path(&s.TokenFile),
		"token_url":         d.text(&s.TokenURL),
		"client_id":         d.text(&s.ClientID),
		"client_secret":     d.secret(&s.ClientSecret),
		"scope":             d.text(&s.Scope),
		"extensions":        d.properties(&s.Extensions),
		"region":            d.text(&s.Region),
		"access_key_id":     d.text(&s.AccessKeyID),
		"secret_access_key": d.text(&s.SecretAccessKey),
		"session_token":     d.text(&s.SessionToken),
	}
	d.block(n, known)

	var used []string
	switch s.Mechanism {
	case "":
		given := slices.ContainsFunc(n.children, func(c *node) bool { return !c.absent() })
		if given && n.get("mechanism").absent() {
			d.fail(n.get("mechanism"), "is required; one of: %s", strings.Join(mechanisms, ", "))
		}
		return
	case OAuthBearer:
		used = d.oauth(s, n)
	case AWSMSKIAM:
		used = []string{"region", "access_key_id", "secret_access_key", "session_token"}
		d.requireTogether(n, "access_key_id", "secret_access_key")
		if s.SessionToken != "" && n.get("access_key_id").absent() {
			d.fail(n.get("access_key_id"), "is required with session_token")
		}
	default:
		used = []string{"username", "password"}
		d.require(n, s.Mechanism, used...)
	}
	for _, c := range n.children {
		if known[c.key] != nil && c.key != "mechanism" && !c.absent() && !slices.Contains(used, c.key) {
			d.fail(c, "is not used here; this %s login takes %s", s.Mechanism, strings.Join(used, ", "))
		}
	}
}

// oauth checks the token's source and returns the keys that go with it.
func (d *decoder) oauth(s *SASL, n *node) (used []string) {
	used = slices.DeleteFunc([]string{"token", "token_file", "token_url"}, func(key string) bool { return n.get(key).absent() })
	if len(used) != 1 {
		d.fail(n, "oauthbearer needs exactly one of token, token_file and token_url")
		return append(used, "client_id", "client_secret", "scope", "extensions")
	}
	if used[0] == "token_url" {
		d.require(n, "token_url", "client_id", "client_secret")
		if !isHTTP(s.TokenURL) {
			d.fail(n.get("token_url"), "is not an http:// or https:// URL")
		}
		used = append(used, "client_id", "client_secret", "scope")
	}
	return append(used, "extensions")
}

func (d *decoder) require(n *node, by string, required ...string) {
	for _, key := range required {
		if n.get(key).absent() {
			d.fail(n.get(key), "is required with %s; if it starts with # or &, put it in quotes", by)
		}
	}
}

package storage

import (
	"regexp"
	"strings"
)

var (
	secretKey = regexp.MustCompile(`(?i)(token|secret|password|credential|account.key|jsonkey|connection-string|` +
		`^header\..*(auth|key|cookie))`)
	harmlessKey = regexp.MustCompile(`expir|enabled|endpoint|uri$`)
	urlUser     = regexp.MustCompile(`://[^/\s"]*:[^/\s"]*@`)
	urlQuery    = regexp.MustCompile(`(https?://[^\s"?]*)\?[^\s"]+`)
)

// minSecret is the length below which a value would match ordinary words.
const minSecret = 6

// Redact removes from err's message the secrets among the Store's properties
// and grants, the given ones, and the passwords and queries of URLs. Servers
// and SDKs quote requests in their errors.
func (s *Store) Redact(err error, secrets ...string) error {
	if err == nil {
		return nil
	}
	for _, grant := range append([]Grant{{Config: s.props}}, s.grants.list()...) {
		for key, value := range grant.Config {
			if secretKey.MatchString(key) && !harmlessKey.MatchString(key) {
				// The tail covers "Bearer TOKEN" and "ID:SECRET".
				secrets = append(secrets, value, value[strings.LastIndexAny(value, ": ")+1:])
			}
		}
	}
	text := err.Error()
	for _, secret := range secrets {
		if len(secret) >= minSecret {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	text = urlQuery.ReplaceAllString(urlUser.ReplaceAllString(text, "://"), "$1")
	return reworded{text, err}
}

// reworded wraps an error and replaces its message.
type reworded struct {
	text  string
	cause error
}

func (e reworded) Error() string { return e.text }
func (e reworded) Unwrap() error { return e.cause }

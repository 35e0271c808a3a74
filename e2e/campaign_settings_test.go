//go:build interop

package e2e

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEverySettingTakesEffect(t *testing.T) {
	t.Parallel()
	base := settings{"kafka.brokers": "'${BROKER}'", "http.listen": "'127.0.0.1:0'", "tables.name": "shop.orders", "tables.topics": "orders"}
	for key, e := range effects() {
		for name, value := range map[string]string{"with": e.value, "without": e.other} {
			t.Run(key+" "+name, func(t *testing.T) {
				t.Parallel()
				s, shows := newScene(t, regexp.MustCompile(`^kafka\.tls\.`).MatchString(key)), regexp.MustCompile(e.shows)
				if name == "with" {
					s.shown = func() bool { return shows.MatchString(s.trace.String()) }
				}
				config := base.with(e.beside).with(settings{key: value}).yaml()
				s.writeConfig(config)
				e.act(s)
				require.Equal(t, name == "with", shows.MatchString(s.trace.String()), "%s\n%.6000s", config, &s.trace)
			})
		}
	}
}

// Package page is the daemon's status page: one document that draws /api/status.
package page

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

//go:embed assets
var assets embed.FS

// read joins assets. Browsers check a digest after normalising line ends, which
// a checkout may have changed.
func read(names ...string) string {
	var text []byte
	for _, name := range names {
		part, err := assets.ReadFile("assets/" + name)
		if err != nil {
			panic(err)
		}
		text = append(text, part...)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// Handler serves the page, which reads api/status below its own path. Style and
// script are inlined, so that a proxy can put it under any prefix, with or
// without a final slash.
func Handler() http.Handler {
	css, js := read("page.css"), read("dom.js", "format.js", "charts.js", "list.js", "detail.js", "main.js")
	document := strings.NewReplacer("/*style*/", css, "/*script*/", js).Replace(read("page.html"))
	policy := strings.Join([]string{
		"default-src 'none'",
		"style-src " + digest(css),
		"script-src " + digest(js),
		"connect-src 'self'",
		"img-src data:", // the icon
		"base-uri 'none'",
		"form-action 'none'",
		"frame-ancestors 'none'",
		// With no policy allowed, no string can be parsed as markup.
		"require-trusted-types-for 'script'",
		"trusted-types 'none'",
	}, "; ")
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		header := w.Header()
		header.Set("Content-Type", "text/html; charset=utf-8")
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-cache")
		_, _ = io.WriteString(w, document) // fails only if the client has gone
	})
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

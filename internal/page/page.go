// Package page is the daemon's status page: one document that draws /api/status.
package page

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

var (
	//go:embed page.html
	frame string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// Handler serves the page, which reads api/status below its own path. Style and
// script are inlined, so that a proxy can put it under any prefix, with or
// without a final slash.
func Handler() http.Handler {
	// Browsers hash the text after normalising line ends, which a checkout may have changed.
	css, js := strings.ReplaceAll(style, "\r\n", "\n"), strings.ReplaceAll(script, "\r\n", "\n")
	document := strings.NewReplacer("/*style*/", css, "/*script*/", js).Replace(frame)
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

package config

import (
	"net/url"
	"slices"
	"strings"
)

func (d *decoder) registry(n *node) (r Registry) {
	if n.absent() {
		return r
	}
	if n.kind == scalar {
		d.registryURLs(&r, n)
		return r
	}
	d.block(n, keys{
		"url":      nil,
		"username": d.text(&r.Username),
		"password": d.secret(&r.Password),
		"token":    d.text(&r.Token),
		"tls":      nil,
	})
	d.requireTogether(n, "username", "password")
	d.tls(&r.TLS, n.get("tls"))
	if address := n.get("url"); !address.absent() {
		d.registryURLs(&r, address)
	} else {
		d.fail(address, "is required, as in http://localhost:8081")
	}
	if r.Token != "" && r.Username != "" {
		d.fail(n.get("token"), "cannot be used with a username; remove one of them")
	}
	if r.TLS.Enabled && slices.ContainsFunc(r.URLs, func(u string) bool { return strings.HasPrefix(u, "http:") }) {
		d.fail(n.get("url"), "must start with https:// when tls is set")
	}
	if off := n.get("tls"); !r.TLS.Enabled && (off.kind == scalar && !off.absent() || !off.get("enabled").absent()) &&
		slices.ContainsFunc(r.URLs, func(u string) bool { return strings.HasPrefix(u, "https:") }) {
		d.fail(off, "is off, but the url starts with https://; remove it, or use http://")
	}
	return r
}

// registryURLs moves a user and password out of the URLs, and quotes none in a message.
func (d *decoder) registryURLs(r *Registry, n *node) {
	items, _ := d.items(n)
	for _, item := range items {
		u, err := url.Parse(item.text)
		if err != nil || !isHTTP(item.text) || u.RawQuery+u.Fragment != "" || strings.Contains(u.Path, "@") {
			d.fail(n, "is not an http:// or https:// URL without a query; give a login as username and password")
			return
		}
		if password, _ := u.User.Password(); u.User != nil && r.Username == "" {
			r.Username, r.Password = u.User.Username(), password
		} else if u.User != nil && (u.User.Username() != r.Username || password != r.Password) {
			d.fail(n, "has a login that differs from username and password, or from another URL's; keep one")
		}
		u.User = nil
		r.URLs = append(r.URLs, u.String())
	}
}

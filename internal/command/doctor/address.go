package doctor

import (
	"errors"
	"net"
	"net/url"
	"strings"
)

// Address is where a daemon serves HTTP.
type Address struct{ base url.URL }

// Parse reads an address as users give it: HOST:PORT, or the URL of the status page or of another of the daemon's routes.
func Parse(text string) (Address, error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	// The error does not quote the text, which may hold a password: an "@" after the host comes from one that was not escaped.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return Address{}, errors.New("--url must be HOST:PORT or an http or https URL, such as http://127.0.0.1:9464")
	}
	path := strings.TrimRight(u.Path, "/")
	for _, route := range []string{"/api/status", "/metrics", "/healthz", "/readyz"} {
		path = strings.TrimSuffix(path, route)
	}
	// A daemon that listens on every interface is on this machine.
	if ip := net.ParseIP(u.Hostname()); u.Hostname() == "" || ip.IsUnspecified() {
		u.Host = strings.TrimSuffix("127.0.0.1:"+u.Port(), ":")
	}
	return Address{url.URL{Scheme: u.Scheme, User: u.User, Host: u.Host, Path: path}}, nil
}

// Listening returns the address of a daemon on this machine, from its http.listen.
func Listening(listen string) (Address, error) {
	switch {
	case listen == "":
		return Address{}, errors.New("http.listen is off, so the daemon cannot be asked; " +
			"set it and restart the daemon, or name another with --url")
	case strings.HasSuffix(listen, ":0"):
		return Address{}, errors.New(`http.listen leaves the port to chance; give --url the address that the daemon logs as "serving HTTP"`)
	}
	return Parse(listen)
}

// String leaves out the user and the password.
func (a Address) String() string {
	a.base.User = nil
	return a.base.String()
}

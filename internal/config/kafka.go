package config

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func (d *decoder) kafka(k *Kafka, n *node) {
	d.block(n, keys{
		"brokers":         nil,
		"group":           d.text(&k.Group),
		"control_topic":   d.controlTopic(&k.ControlTopic),
		"instance_id":     d.text(&k.InstanceID),
		"rack":            d.text(&k.Rack),
		"session_timeout": d.duration(&k.SessionTimeout, "100ms", "1h"),
		"tls":             nil,
		"sasl":            func(n *node) { d.sasl(&k.SASL, n) },
	})
	d.brokers(&k.Brokers)(n.get("brokers"))
	// MSK accepts IAM logins only over TLS.
	k.TLS.Enabled = k.SASL.Mechanism == AWSMSKIAM
	d.tls(&k.TLS, n.get("tls"))
}

func (d *decoder) controlTopic(dst *string) setter {
	return d.scalar(func(n *node, s string) {
		if isOff(s) {
			*dst = ""
		} else if d.isTopic(n) {
			*dst = s
		}
	})
}

var (
	hostName        = regexp.MustCompile(`^[\w.-]+$`)
	plaintextScheme = regexp.MustCompile(`(?i)^(plaintext|kafka)://`)
)

func (d *decoder) brokers(dst *[]string) setter {
	return func(n *node) {
		if n.kind == null {
			n = &node{line: n.line, path: n.path}
		}
		items, ok := d.items(n)
		if ok && len(items) == 0 {
			d.fail(n, "is required: the HOST:PORT of one or more brokers")
		}
		// Quote no item of such a list: any may be a piece of a password.
		if slices.ContainsFunc(items, func(item *node) bool {
			return strings.ContainsAny(plaintextScheme.ReplaceAllString(item.text, ""), "@/")
		}) {
			d.fail(n, "a broker is HOST:PORT, with no protocol or user; those go under kafka.tls and kafka.sasl")
			return
		}
		for _, item := range items {
			address := plaintextScheme.ReplaceAllString(item.text, "")
			host, port, err := net.SplitHostPort(address)
			if err != nil {
				host, port = strings.Trim(address, "[]"), defaultBrokerPort
			}
			_, notIP := netip.ParseAddr(host)
			if notIP != nil && !hostName.MatchString(host) || !validPort(port) || validPort(host) {
				d.fail(item, "%q is not HOST:PORT; separate several brokers with commas", item.raw)
			}
			*dst = append(*dst, net.JoinHostPort(host, port))
		}
	}
}

func validPort(s string) bool {
	_, err := strconv.ParseUint(s, 10, 16)
	return err == nil
}

func (d *decoder) tls(t *TLS, n *node) {
	if n.kind == scalar && !n.absent() {
		d.boolean(&t.Enabled)(n)
		return
	}
	d.block(n, keys{
		"enabled":     nil,
		"ca_file":     d.path(&t.CAFile),
		"cert_file":   d.path(&t.CertFile),
		"key_file":    d.path(&t.KeyFile),
		"server_name": d.text(&t.ServerName),
	})
	implied := t.CAFile+t.CertFile+t.KeyFile+t.ServerName != ""
	t.Enabled = t.Enabled || implied
	if enabled := n.get("enabled"); !enabled.absent() {
		d.boolean(&t.Enabled)(enabled)
		if implied && !t.Enabled {
			d.fail(enabled, "is false, but other TLS settings are given; remove it or them")
		}
	}
	d.requireTogether(n, "cert_file", "key_file")
}

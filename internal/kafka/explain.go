package kafka

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A credentialError is a failure to prepare a login. It names its own remedy.
type credentialError struct{ message string }

func (e *credentialError) Error() string { return e.message }

// Explain adds the remedy to a typical failure to connect, log in or be
// authorized. The result wraps err. Other errors, and nil, come back unchanged.
func Explain(err error) error {
	if err == nil || is[explained](err) {
		return err
	}
	if r := remedy(err); r != "" {
		return explained{fmt.Errorf("%w; %s", err, r)}
	}
	return err
}

// explained is an error that has its remedy.
type explained struct{ error }

func (e explained) Unwrap() error { return e.error }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func remedy(err error) string {
	// TLS alerts and franz-go's guesses at a closed connection have no exported types.
	says := func(s string) bool { return strings.Contains(err.Error(), s) }
	dial, _ := errors.AsType[*net.OpError](err)
	switch {
	case is[*credentialError](err), errors.Is(err, context.Canceled):
		return ""

	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return "grant this user the ACLs Read and Describe on the topic"
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return "grant this user the ACL Read on the consumer groups whose names start with kafka.group"
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return "grant this user the ACL Describe on the cluster"

	case errors.Is(err, kerr.SaslAuthenticationFailed), says("OAUTHBEARER authentication failed"):
		return "the broker refused the login: check the credentials under kafka.sasl"
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return "set kafka.sasl.mechanism to one that this port offers"
	case errors.Is(err, kerr.IllegalSaslState):
		return "this port takes no SASL login: remove kafka.sasl, or use the broker's SASL port"

	case is[x509.UnknownAuthorityError](err):
		return "set kafka.tls.ca_file to the certificate of the authority that signed the broker's"
	case is[x509.HostnameError](err):
		return "use a name from the broker's certificate in kafka.brokers, or set kafka.tls.server_name"
	case is[x509.CertificateInvalidError](err):
		return "check the broker's certificate and this machine's clock"
	case says("remote error: tls:") && says("certificate"):
		return "the broker wants a client certificate that it trusts: check kafka.tls.cert_file and key_file"
	case is[tls.RecordHeaderError](err):
		return "this port does not speak TLS: remove kafka.tls, or use the broker's TLS port"
	case says("is TLS missing"), says("tls alert"):
		return "if this port uses TLS, set kafka.tls.enabled to true"
	case says("is TLS misconfigured"):
		return "if this port does not use TLS, remove kafka.tls"
	case is[*kgo.ErrFirstReadEOF](err):
		return "if this port needs a login, set kafka.sasl"

	case errors.Is(err, syscall.ECONNREFUSED):
		return "nothing listens there: check that the broker is running, kafka.brokers, and the broker's advertised.listeners"
	case is[*net.DNSError](err):
		return "check the name in kafka.brokers, and that the broker's advertised.listeners resolve from here"
	case dial != nil && dial.Op == "dial":
		return "check kafka.brokers, firewalls, and that the broker's advertised.listeners can be reached from here"
	case says("unable to dial"): // a time-out, or a TLS handshake that did not finish
		return "check kafka.brokers and firewalls; if this port does not use TLS, remove kafka.tls"
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return "the broker closed the connection; if it always does, check the credentials in kafka.sasl or kafka.tls.cert_file"
	}
	return ""
}

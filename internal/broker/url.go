package broker

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var tlsParameters = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}

// ParseURL reads an AMQP URL as amqp091-go does, but leaves a missing login
// empty. Its errors quote no part of the text that could be a password, however
// malformed the text is.
func ParseURL(text string) (Endpoint, error) { return ParseURLWithTLS(text, nil) }

// ParseURLWithTLS is ParseURL. A config that is not nil turns TLS on, and replaces
// the URL's TLS parameters.
func ParseURLWithTLS(text string, config *tls.Config) (Endpoint, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
	if err := checkShape(text); err != nil {
		return Endpoint{}, err
	}
	u, err := url.Parse(text)
	if err != nil {
		return Endpoint{}, errors.New("it does not parse: check the port, and percent-encode special characters in the user and password (% is %25)")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16); err != nil || port == 0 {
		return Endpoint{}, errors.New("its port is not between 1 and 65535")
	}
	e := Endpoint{Host: cmp.Or(u.Hostname(), "localhost"), Port: u.Port(), VHost: vhostOf(u), User: u.User.Username(), TLS: config.Clone()}
	e.Password, e.HasPassword = u.User.Password()
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		e.ignore("parameters that do not parse")
	}
	if u.Fragment != "" {
		e.ignore("the text after #")
	}
	switch {
	case config != nil:
		e.ignoreTLSParameters(query, "Config.TLS replaces it")
	case u.Scheme == "amqps":
		if err := e.configureTLS(query); err != nil {
			return Endpoint{}, err
		}
	default:
		e.ignoreTLSParameters(query, "amqp:// has no TLS")
	}
	return e, e.applyParameters(query)
}

func vhostOf(u *url.URL) string {
	if vhost, found := strings.CutPrefix(u.Path, "///"); found && u.Host == "" {
		return cmp.Or(vhost, "/")
	}
	return cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")
}

// checkShape refuses what net/url would read differently from how it was meant.
func checkShape(text string) error {
	scheme, rest, _ := strings.Cut(text, "://")
	authority, tail := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, tail = rest[:i], rest[i:]
	}
	host := authority[strings.LastIndex(authority, "@")+1:]
	switch {
	case text == "":
		return errors.New("it is empty")
	case strings.ContainsAny(text[:1], `"'`):
		return errors.New("it is wrapped in quotes")
	case !strings.Contains(text, "://") || !strings.EqualFold(scheme, "amqp") && !strings.EqualFold(scheme, "amqps"):
		return errors.New("it must start with amqp:// or amqps://")
	case strings.Contains(strings.ToLower(rest), "amqp://"), strings.Contains(strings.ToLower(rest), "amqps://"):
		return errors.New("it holds several URLs: give each one on its own")
	case strings.ContainsAny(text, " \t\r\n"):
		return errors.New("it has white space inside: write a space as %20")
	case passwordMayContinue(authority, tail):
		return errors.New("it has an @ after a /, ? or #, so the password's end is ambiguous: " +
			"write these as %2F, %3F and %23 in a password, and @ as %40 in a vhost")
	case strings.ContainsAny(host, ",;"):
		return errors.New("it lists several hosts: give each one a URL of its own")
	case strings.Count(host, ":") > 1 && !strings.HasPrefix(host, "["):
		return errors.New("its host has several colons: put an IPv6 address in brackets, and an @ after the password")
	}
	return nil
}

// Both match a parameter with its value.
var (
	anyParameter  = regexp.MustCompile(`[?&]\w+=[^&#]*`)
	fileParameter = regexp.MustCompile(`[?&](?:cacert|cert|key)file=[^&#]*`)
)

// passwordMayContinue reports whether an @ in tail could be the end of a password
// that has an unescaped /, ? or #. Parts of it would then show as the host and vhost.
func passwordMayContinue(authority, tail string) bool {
	harmless := fileParameter
	if strings.Contains(authority, "@") && strings.HasPrefix(tail, "/") {
		harmless = anyParameter // after a login, a host and a path
	}
	return strings.Contains(authority, ":") && strings.Contains(harmless.ReplaceAllString(tail, ""), "@")
}

func (e *Endpoint) ignore(what string) {
	if !slices.Contains(e.Ignored, what) {
		e.Ignored = append(e.Ignored, what)
	}
}

func (e *Endpoint) ignoreTLSParameters(query url.Values, reason string) {
	for _, name := range tlsParameters {
		if query.Get(name) != "" {
			e.ignore(fmt.Sprintf("%s (%s)", name, reason))
		}
	}
}

// plainName matches what is safe to show as a parameter's name.
var plainName = regexp.MustCompile(`^[A-Za-z_.-]{1,40}$`)

func (e *Endpoint) applyParameters(query url.Values) error {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		value := query.Get(name)
		var number uint64
		var err error
		switch {
		case name == "heartbeat":
			if number, err = strconv.ParseUint(value, 10, 16); number == 0 {
				e.ignore("heartbeat=0 (heartbeats cannot be turned off)")
			}
			e.Heartbeat = time.Duration(number) * time.Second
		case name == "connection_timeout":
			var millis int
			millis, err = strconv.Atoi(value)
			e.ConnectTimeout = time.Duration(min(max(millis, 0), math.MaxInt32)) * time.Millisecond
		case name == "channel_max":
			number, err = strconv.ParseUint(value, 10, 16)
			e.ChannelMax = uint16(number)
		case name == "auth_mechanism":
			if err := e.setMechanisms(query[name]); err != nil {
				return err
			}
		case slices.Contains(tlsParameters, name):
		case plainName.MatchString(name) && value != "":
			e.ignore(name)
		default: // it may be the rest of a secret that has an &
			e.ignore("parameters that do not parse")
		}
		if err != nil {
			return fmt.Errorf("its parameter %s is not a whole number in range", name)
		}
	}
	return nil
}

func (e *Endpoint) setMechanisms(names []string) error {
	for _, name := range names {
		mechanism := Mechanism(strings.ToUpper(name))
		if !slices.Contains([]Mechanism{Plain, AMQPlain, External}, mechanism) {
			return errors.New("its auth_mechanism must be plain, amqplain or external")
		}
		e.Mechanisms = append(e.Mechanisms, mechanism)
	}
	return nil
}

func (e *Endpoint) configureTLS(query url.Values) error {
	e.TLS = &tls.Config{MinVersion: tls.VersionTLS12, ServerName: query.Get("server_name_indication")}
	if path := query.Get("cacertfile"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("its cacertfile: %w", err)
		}
		e.TLS.RootCAs = x509.NewCertPool()
		if !e.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return errors.New("its cacertfile holds no PEM certificate")
		}
	}
	switch certFile, keyFile := query.Get("certfile"), query.Get("keyfile"); {
	case certFile != "" && keyFile != "":
		// Loaded for each handshake, so that a renewed certificate is picked up.
		e.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
			return &certificate, err
		}
		if _, err := e.TLS.GetClientCertificate(nil); err != nil {
			return fmt.Errorf("its certfile and keyfile: %w", err)
		}
	case certFile != "":
		e.ignore("certfile (there is no keyfile)")
	case keyFile != "":
		e.ignore("keyfile (there is no certfile)")
	}
	return nil
}

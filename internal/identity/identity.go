// Package identity finds the API key and the network that a request comes with.
package identity

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/go-chi/httprate"

	"github.com/planlimit/planlimit/internal/text"
)

// Key returns the API key in the header with the given canonical name. Without a name
// that is a bearer token, or else X-API-Key.
func Key(h http.Header, name string) string {
	if name == "" || name == "Authorization" {
		if token := bearerToken(first(h, "Authorization")); token != "" {
			return token
		}
	}
	if name == "" {
		name = "X-Api-Key"
	}
	return first(h, name)
}

// first is Header.Get for a name that is already canonical, and trims the value.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

func bearerToken(value string) string {
	const n = len("Bearer")
	if len(value) > n && (value[n] == ' ' || value[n] == '\t') && strings.EqualFold(value[:n], "Bearer") {
		return strings.TrimSpace(value[n:])
	}
	return ""
}

// Network returns an address, or its /64, without any port and in one spelling.
func Network(address string) (string, error) {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return "", fmt.Errorf("planlimit: the client's address %.64q is not an IP address: is the middleware that finds it mounted first?", address)
	}
	if ip.Zone() != "" {
		address = ip.WithZone("").String()
	}
	return httprate.CanonicalizeIP(address), nil
}

// Anonymous returns the account of those who are known only by value.
func Anonymous(value string) string {
	const prefix = "anon-"
	sum := text.Digest(value)
	return string(hex.AppendEncode(append(make([]byte, 0, len(prefix)+2*len(sum)), prefix...), sum[:]))
}

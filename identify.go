package planlimit

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"github.com/go-chi/httprate"
)

// Identify says who is making a request. To refuse it with a 401, return
// [ErrMissingKey] or [ErrInvalidKey], wrapped or not. Any other error is logged
// and gives a 500. A caller that is not identified leaves no stored state.
type Identify func(*http.Request) (Caller, error)

// The errors of an [Identify] function that give a 401.
var (
	ErrMissingKey = errors.New("planlimit: missing API key")
	ErrInvalidKey = errors.New("planlimit: invalid API key")
)

var errKeyTooLong = fmt.Errorf("%w: it is longer than %d bytes", ErrInvalidKey, maxKeyBytes)

// ByKeyFunc puts anonymous callers on the given plan, with one account for each
// value of key. It authenticates nothing, so the value must be one that the
// client cannot choose, or that has been verified. The account is a digest of
// the value; an empty value is an error rather than a shared account.
func ByKeyFunc(plan string, key httprate.KeyFunc) Identify {
	if key == nil {
		panic("planlimit: ByKeyFunc needs a key function")
	}
	return func(r *http.Request) (Caller, error) {
		value, err := key(r)
		if err != nil {
			return Caller{}, err
		}
		if value == "" {
			return Caller{}, errors.New("planlimit: the key function gave an empty value")
		}
		const prefix = "anon-"
		sum := digest(value)
		account := append(make([]byte, 0, len(prefix)+2*len(sum)), prefix...)
		return Caller{Account: string(hex.AppendEncode(account, sum[:])), Plan: plan, Anonymous: true}, nil
	}
}

// ByAddress puts anonymous callers on the given plan, with one account for each
// IPv4 address or IPv6 /64. Behind a proxy, pass [ClientIP]; otherwise
// [PeerAddress].
func ByAddress(plan string, address Address) Identify {
	if address == nil {
		panic("planlimit: ByAddress needs an Address, such as PeerAddress")
	}
	return ByKeyFunc(plan, address.network)
}

// An Address finds the IP address of a request's client, with or without a port.
type Address func(*http.Request) string

// PeerAddress is the [Address] at the other end of the connection. It trusts no
// header, so behind a proxy every caller has the same one.
func PeerAddress(r *http.Request) string { return r.RemoteAddr }

// ClientIP returns the [Address] that earlier middleware has put in the
// request's context, as in ClientIP(middleware.GetClientIP) with chi.
func ClientIP(get func(context.Context) string) Address {
	return func(r *http.Request) string { return get(r.Context()) }
}

// network returns the client's address, or its /64, in one spelling.
func (a Address) network(r *http.Request) (string, error) {
	address := a(r)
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

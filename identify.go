package planlimit

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/go-chi/httprate"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/guard"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/internal/text"
)

// Identify says who is making a request. To refuse it with a 401, return
// [ErrMissingKey] or [ErrInvalidKey], wrapped or not, and to refuse it in words of
// your own, as for a suspended account, a [*Refusal]. Any other error is logged
// and gives a 500. A caller that is not identified leaves no stored state.
type Identify func(*http.Request) (Caller, error)

// The errors of an [Identify] function that give a 401.
var (
	ErrMissingKey = errors.New("planlimit: missing API key")
	ErrInvalidKey = errors.New("planlimit: invalid API key")
)

var errKeyTooLong = fmt.Errorf("%w: it is longer than %d bytes", ErrInvalidKey, maxKeyBytes)

// A KeyOption configures [APIKey].
type KeyOption func(*apiKey)

// WithKeyHeader reads the key from the named header alone.
func WithKeyHeader(name string) KeyOption {
	return func(k *apiKey) { k.header = http.CanonicalHeaderKey(strings.TrimSpace(name)) }
}

// WithGuard slows down key guessing. Once an address has presented about n
// invalid keys within window, its requests get a 429 and never reach the lookup.
// The count is httprate's estimate, kept in this process on the real clock.
//
// Behind a proxy, address must be [ClientIP]: with [PeerAddress] one guesser
// would shut out every caller. WithGuard panics on a nil address or an amount
// that is not positive.
func WithGuard(n int, window time.Duration, address Address) KeyOption {
	if n <= 0 || window <= 0 || address == nil {
		panic(fmt.Errorf("planlimit: WithGuard(%d, %v, ...) needs a positive count, a positive window and an Address", n, window))
	}
	return func(k *apiKey) { k.guard, k.address = guard.New(n, window), address }
}

// APIKey identifies callers by the key in "Authorization: Bearer" or else in
// X-API-Key, without the spaces around it. No key gives [ErrMissingKey], and one
// over 4 KiB gives [ErrInvalidKey].
//
// lookup returns the key's caller, ErrInvalidKey or a [*Refusal]. It sets
// [Caller.Key] to the key's id if the key is to have per-key limits of its own. The
// key is removed from the text of any error that it returns.
func APIKey(lookup func(ctx context.Context, key string) (Caller, error), opts ...KeyOption) Identify {
	if lookup == nil {
		panic("planlimit: APIKey needs a lookup function")
	}
	k := &apiKey{lookup: lookup}
	for _, opt := range opts {
		opt(k)
	}
	return k.identify
}

type apiKey struct {
	lookup func(context.Context, string) (Caller, error)
	header string

	guard   *guard.Guard
	address Address // that the guard counts by
}

func (k *apiKey) identify(r *http.Request) (Caller, error) {
	key := k.read(r.Header)
	switch {
	case key == "":
		return Caller{}, ErrMissingKey
	case len(key) > maxKeyBytes:
		return Caller{}, errKeyTooLong
	case k.guard != nil:
		return k.findGuarded(r, key)
	}
	return k.find(r.Context(), key)
}

func (k *apiKey) find(ctx context.Context, key string) (caller Caller, err error) {
	if caller, err = k.lookup(ctx, key); err != nil {
		return Caller{}, withoutKey(err, key)
	}
	return caller, nil
}

func withoutKey(err error, key string) error {
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal != nil {
		redacted := *refusal
		redacted.Message = text.Redact(refusal.Message, key)
		return &redacted
	}
	return text.RedactError(err, key)
}

// findGuarded is find, unless the request's address is shut out.
func (k *apiKey) findGuarded(r *http.Request, key string) (Caller, error) {
	network, err := k.address.network(r)
	if err != nil {
		return Caller{}, err
	}
	if wait, err := k.guard.Wait(network); err != nil {
		return Caller{}, err
	} else if why := limitReasons[plan.Rolling]; wait > 0 {
		refusal := &Refusal{Status: why.status, Code: why.code, Message: why.message, RetryAfter: calendar.CeilSeconds(wait)}
		return Caller{}, fmt.Errorf("too many invalid API keys from this address: %w", refusal)
	}
	caller, err := k.find(r.Context(), key)
	if errors.Is(err, ErrInvalidKey) {
		err = errors.Join(err, k.guard.Fail(network))
	}
	return caller, err
}

func (k *apiKey) read(h http.Header) string {
	if k.header != "" {
		value := first(h, k.header)
		if token := bearerToken(value); k.header == "Authorization" && token != "" {
			return token
		}
		return value
	}
	if token := bearerToken(first(h, "Authorization")); token != "" {
		return token
	}
	return first(h, "X-Api-Key")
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
		sum := text.Digest(value)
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

package planlimit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-chi/httprate"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/identity"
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
	return func(k *apiKey) { k.guard, k.address = identity.NewGuard(n, window), address }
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
	var k apiKey
	for _, opt := range opts {
		opt(&k)
	}
	return func(r *http.Request) (caller Caller, err error) {
		key, network := identity.Key(r.Header, k.header), ""
		switch {
		case key == "":
			err = ErrMissingKey
		case len(key) > maxKeyBytes:
			err = errKeyTooLong
		case k.guard != nil:
			network, err = k.admit(r)
		}
		if err != nil {
			return Caller{}, err
		}
		if caller, err = lookup(r.Context(), key); err != nil {
			return Caller{}, k.failed(err, key, network)
		}
		return caller, nil
	}
}

type apiKey struct {
	header  string
	guard   *identity.Guard
	address Address // that the guard counts by
}

// admit returns the network of the request's client, unless the guard has shut that out.
func (k *apiKey) admit(r *http.Request) (network string, err error) {
	if network, err = k.address.network(r); err != nil {
		return "", err
	}
	wait, err := k.guard.Wait(network)
	if why := limitReasons[plan.Rolling]; wait > 0 {
		refusal := &Refusal{Status: why.status, Code: why.code, Message: why.message, RetryAfter: calendar.CeilSeconds(wait)}
		err = fmt.Errorf("too many invalid API keys from this address: %w", refusal)
	}
	return network, err
}

// failed returns a lookup's error without the key, and tells the guard of an invalid one.
func (k *apiKey) failed(err error, key, network string) error {
	if refusal, _ := errors.AsType[*Refusal](err); refusal != nil {
		redacted := *refusal
		redacted.Message = text.Redact(refusal.Message, key)
		return &redacted
	}
	if err = text.RedactError(err, key); k.guard != nil && errors.Is(err, ErrInvalidKey) {
		return errors.Join(err, k.guard.Fail(network))
	}
	return err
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
		return Caller{Account: identity.Anonymous(value), Plan: plan, Anonymous: true}, nil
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

func (a Address) network(r *http.Request) (string, error) { return identity.Network(a(r)) }

package planlimit

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// A KeyOption configures [APIKey].
type KeyOption func(*apiKey)

// WithKeyHeader reads the key from the named header alone.
func WithKeyHeader(name string) KeyOption {
	return func(k *apiKey) { k.header = http.CanonicalHeaderKey(strings.TrimSpace(name)) }
}

// APIKey identifies callers by the key in "Authorization: Bearer" or else in
// X-API-Key, without the spaces around it. No key gives [ErrMissingKey], and one
// over 4 KiB gives [ErrInvalidKey].
//
// lookup returns the key's caller, or ErrInvalidKey. It sets [Caller.Key] if the
// key is to have per-key limits of its own. The key is removed from the text of
// any error that it returns.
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
	guard  *guard
}

func (k *apiKey) identify(r *http.Request) (Caller, error) {
	key := k.read(r.Header)
	switch {
	case key == "":
		return Caller{}, ErrMissingKey
	case len(key) > maxKeyBytes:
		return Caller{}, errKeyTooLong
	case k.guard != nil:
		return k.guard.try(r, func() (Caller, error) { return k.find(r.Context(), key) })
	}
	return k.find(r.Context(), key)
}

func (k *apiKey) find(ctx context.Context, key string) (Caller, error) {
	caller, err := k.lookup(ctx, key)
	if err != nil {
		return Caller{}, &redactedError{err, func() string { return redact(err.Error(), key) }}
	}
	return caller, nil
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

// A redactedError matches what its cause matches, but cannot be unwrapped or
// printed to reach the key.
type redactedError struct {
	cause error
	text  func() string
}

func (e *redactedError) Error() string        { return e.text() }
func (e *redactedError) Is(target error) bool { return errors.Is(e.cause, target) }

// redact removes key from text, as it stands and as %q or a URL would spell it.
func redact(text, key string) string {
	const mask = "[key]"
	quoted := strconv.Quote(key)
	return strings.NewReplacer(
		quoted[1:len(quoted)-1], mask, url.QueryEscape(key), mask, url.PathEscape(key), mask, key, mask,
	).Replace(text)
}

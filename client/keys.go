package client

import (
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A key is one of those given to [WithKeys], as it is sent.
type key struct {
	index         int
	header, value string
}

var noKey = key{index: -1}

// addTo returns h with the key in it, leaving h itself as it was.
func (k key) addTo(h http.Header) http.Header {
	if k == noKey {
		return h
	}
	with := make(http.Header, len(h)+1)
	maps.Copy(with, h)
	with.Set(k.header, k.value)
	return with
}

// A keySet is the checked arguments of [WithKeys]. It holds no state, so one
// Option can serve several transports.
type keySet struct {
	origin origin
	header string
	keys   []key
}

// newKeySet quotes no argument in its errors: a key may be in the wrong place.
func newKeySet(rawOrigin, header string, keys []string) (keySet, error) {
	u, err := url.Parse(rawOrigin)
	if err != nil || !isOrigin(u) {
		return keySet{}, errors.New(`the origin must be a scheme and host alone, such as "https://api.example.com"`)
	}
	if !isToken(header) {
		return keySet{}, errors.New(`the header must be a header's name, such as "X-API-Key"`)
	}
	if len(keys) == 0 {
		return keySet{}, errors.New("there are no keys")
	}
	set := keySet{origin: originOf(u), header: http.CanonicalHeaderKey(header)}
	for i, value := range keys {
		if !isVisible(value) {
			return keySet{}, fmt.Errorf("key %d is empty, or has a space or a character outside printable ASCII", i)
		}
		if first := slices.Index(keys, value); first < i {
			return keySet{}, fmt.Errorf("keys %d and %d are the same", first, i)
		}
		if set.header == "Authorization" {
			value = "Bearer " + value
		}
		set.keys = append(set.keys, key{i, set.header, value})
	}
	return set, nil
}

func (s keySet) newRing(paced bool) *ring {
	senders := make([]*sender, len(s.keys))
	for i, k := range s.keys {
		senders[i] = newSender(paced)
		senders[i].key = k
	}
	return newRing(senders...)
}

// isKeyHeader reports whether a header of this name is taken to hold a key.
func (t *transport) isKeyHeader(name string) bool {
	for _, set := range t.keys {
		if strings.EqualFold(name, set.header) {
			return true
		}
	}
	const suffix = "API-Key"
	return strings.EqualFold(name, "Authorization") ||
		strings.EqualFold(name[max(len(name)-len(suffix), 0):], suffix)
}

var digestSeed = maphash.MakeSeed()

// keyDigest tells the keys in requests' own headers apart without keeping them.
func (t *transport) keyDigest(h http.Header) uint64 {
	var sum uint64 // A sum does not depend on the map's order.
	for name, values := range h {
		if t.isKeyHeader(name) {
			for _, v := range values {
				sum += maphash.String(digestSeed, v)
			}
		}
	}
	return sum
}

// withoutKeysOf returns h without the keys that http.Client copied into it from
// the first request of a redirect. A key that CheckRedirect chose for the new
// host stays, unless first is nil and there is no telling.
func (t *transport) withoutKeysOf(first *http.Request, h http.Header) http.Header {
	h = maps.Clone(h)
	maps.DeleteFunc(h, func(name string, values []string) bool {
		return t.isKeyHeader(name) && (first == nil || slices.Equal(values, first.Header[name]))
	})
	return h
}

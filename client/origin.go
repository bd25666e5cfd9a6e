package client

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// An origin is a server as keys and limits see it, in one spelling.
type origin struct{ scheme, host, port string }

var defaultPorts = map[string]string{"http": "80", "https": "443"}

func originOf(u *url.URL) origin {
	if u == nil {
		return origin{} // The base transport reports the missing URL.
	}
	scheme := strings.ToLower(u.Scheme)
	return origin{scheme, strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPorts[scheme])}
}

// isOrigin reports whether u names an HTTP server and nothing more. A path would
// suggest that keys stay beneath it, and they do not.
func isOrigin(u *url.URL) bool {
	return defaultPorts[u.Scheme] != "" && u.Hostname() != "" &&
		u.User == nil && (u.Path == "" || u.Path == "/") && u.RawQuery == "" && u.Fragment == ""
}

// trusts reports whether a key meant for o may go to next: the same origin, or
// its upgrade to https.
func (o origin) trusts(next origin) bool {
	return o == next || o == origin{"http", next.host, "80"} && next == origin{"https", o.host, "443"}
}

// traceRedirects returns the request that led to req, or nil if the trail is
// lost, and whether any step left its origin. Coming back does not undo that:
// the stranger chose where to come back to.
func traceRedirects(req *http.Request) (first *http.Request, strayed bool) {
	for req.Response != nil {
		previous := req.Response.Request
		if previous == nil {
			return nil, true
		}
		strayed = strayed || !originOf(previous.URL).trusts(originOf(req.URL))
		req = previous
	}
	return req, strayed
}

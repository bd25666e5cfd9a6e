package usagepage

import (
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// prefersHTML reports whether a request's Accept header ranks HTML above JSON, by quality
// and then by naming it more exactly. A tie goes to JSON.
func prefersHTML(r *http.Request) bool {
	accept := strings.Join(r.Header.Values("Accept"), ",")
	html, json := rank(accept, "text", "html"), rank(accept, "application", "json")
	if html.quality != json.quality {
		return html.quality > json.quality
	}
	return html.quality > 0 && html.exactness > json.exactness
}

type preference struct {
	quality   float64
	exactness int
}

// rank returns what the most exact range that matches a media type says of it
// (RFC 9110, section 12.5.1). It passes over malformed ranges.
func rank(accept, kind, subtype string) (best preference) {
	matches := []string{"*/*", kind + "/*", kind + "/" + subtype}
	for field := range strings.SplitSeq(accept, ",") {
		name, parameters, err := mime.ParseMediaType(field)
		p := preference{quality: 1, exactness: 1 + slices.Index(matches, name)}
		if q, ok := parameters["q"]; ok {
			p.quality, err = strconv.ParseFloat(q, 64)
		}
		if err == nil && 0 <= p.quality && p.quality <= 1 && p.exactness > best.exactness {
			best = p
		}
	}
	return best
}

// Package client is for programs that call a rate-limited API: one behind
// planlimit, or any that sends the same headers.
//
// [NewTransport] waits and retries when a request is refused, and can pace
// requests and share them between keys:
//
//	c := &http.Client{Transport: client.NewTransport(nil, client.WithPacing())}
//
// A refusal that outlasts the retries comes back as an ordinary response.
// [CheckResponse] turns it into a [RateLimitError], and [ParseLimits] reads
// what any response says about the limits. Both work without the transport.
package client

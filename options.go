package planlimit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/planlimit/planlimit/internal/calendar"
	"github.com/planlimit/planlimit/internal/plan"
	"github.com/planlimit/planlimit/ledger"
)

// An Option configures [New] and [Middleware].
type Option func(*config) error

type config struct {
	name         string
	shadow       bool
	clock        ledger.Clock
	zone         *time.Location
	storeTimeout time.Duration
	warnPercent  int64
	skip         func(*http.Request) bool
	refund       func(status int) bool
	inContext    bool
	bodyMemory   int64
	wantsEvents  bool
	format       Format
	headers      Headers
	requestID    func(context.Context) string
	observers    []Observer
	logger       *slog.Logger
}

func newConfig(opts []Option) (config, error) {
	c := config{zone: time.UTC, storeTimeout: 250 * time.Millisecond, warnPercent: 80, headers: XHeaders, bodyMemory: 256 << 20}
	for _, opt := range opts {
		if err := opt(&c); err != nil {
			return c, fmt.Errorf("planlimit: %w", err)
		}
	}
	if c.shadow {
		if c.name == "" {
			return c, errors.New("planlimit: WithShadow needs WithName, so that it has counts of its own")
		}
		c.name = "shadow:" + c.name // no valid name has a colon
	}
	return c, nil
}

// unless returns nil if ok, and otherwise an error that says what is wrong.
func unless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

// WithName keeps this limiter's counts apart from others in the same store.
// Limiters that share a store and a name, as replicas do, share their counts.
func WithName(name string) Option {
	return func(c *config) error {
		c.name = name
		if err := plan.CheckName(name); err != nil {
			return fmt.Errorf("WithName(%q): %w", name, err)
		}
		return nil
	}
}

// WithShadow is for trying limits on live traffic. The limiter decides, counts
// and reports to its observers as if it were enforcing, but writes no headers
// and serves every caller that it can identify, even when the store fails. It
// needs [WithName], and never shares counts with a limiter that enforces.
func WithShadow() Option {
	return func(c *config) error {
		c.shadow = true
		return nil
	}
}

// WithClock replaces every clock, the store's included, for tests and sandboxes.
// now must be safe for concurrent use.
func WithClock(now func() time.Time) Option {
	return func(c *config) error {
		c.clock = new(calendar.Func(now))
		return unless(now != nil, "WithClock: the function is nil")
	}
}

// WithZone sets the time zone of days and months, which is UTC by default.
func WithZone(zone *time.Location) Option {
	return func(c *config) error {
		c.zone = zone
		return unless(zone != nil, "WithZone: the zone is nil: check the error of time.LoadLocation")
	}
}

// WithStoreTimeout sets how long a request waits for the store before it gets a
// 503. The default is 250 ms.
func WithStoreTimeout(d time.Duration) Option {
	return func(c *config) error {
		c.storeTimeout = d
		return unless(d > 0, fmt.Sprintf("WithStoreTimeout(%v): use a positive duration", d))
	}
}

// WithWarningAt sets the percentage of a quota from which responses carry
// X-RateLimit-Warning, and at which [EventWarning] fires. The default is 80.
func WithWarningAt(percent int) Option {
	return func(c *config) error {
		c.warnPercent = int64(percent)
		return unless(1 <= percent && percent <= 100, fmt.Sprintf("WithWarningAt(%d): use from 1 to 100", percent))
	}
}

// WithSkip makes [Limiter.Handler] pass on the requests that skip picks, such as
// health checks, unidentified and uncounted. A [Limiter.Route] still decides.
func WithSkip(skip func(*http.Request) bool) Option {
	return func(c *config) error {
		c.skip = skip
		return unless(skip != nil, "WithSkip: the function is nil")
	}
}

// WithRefunds gives a request's quotas and holds back when refund picks the status
// that its client got. Rolling limits keep the call, and a client that has hung up
// gets no refund.
//
// A panic counts as 500, and a hijacked connection as 101. Past the deadline of a
// timeout further out, the status is 503 under [http.TimeoutHandler], and otherwise
// 504 unless the handler wrote one.
func WithRefunds(refund func(status int) bool) Option {
	return func(c *config) error {
		c.refund, c.inContext = refund, true
		return unless(refund != nil, "WithRefunds: the function is nil")
	}
}

// WithDecisionInContext makes [FromContext] work in handlers. It is implied by
// [WithRefunds], and by any use of [Limiter.Route] or [Limiter.UsageHandler];
// otherwise it is off, because it copies each request.
func WithDecisionInContext() Option {
	return func(c *config) error {
		c.inContext = true
		return nil
	}
}

// WithBodyMemory bounds the bytes of request bodies that routes have read ([Batch],
// [PerRequest], [CostFunc]) and handlers have not. The default is 256 MiB. Past it a
// request gets a 503, or a 429 if its account has a quarter of it, at no cost.
func WithBodyMemory(n int64) Option {
	return func(c *config) error {
		c.bodyMemory = n
		return unless(n > 0, fmt.Sprintf("WithBodyMemory(%d): use a positive size", n))
	}
}

// WithFormat replaces the JSON body of refusals with [ExpandFormat],
// [ProblemFormat] or a format of your own.
func WithFormat(format Format) Option {
	return func(c *config) error {
		c.format = format
		return unless(format != nil, "WithFormat: the format is nil")
	}
}

// WithHeaders chooses the limit headers: [XHeaders] (the default), [IETFHeaders],
// or both joined with |.
func WithHeaders(headers Headers) Option {
	return func(c *config) error {
		c.headers = headers
		return unless(headers&^(XHeaders|IETFHeaders) == 0, "WithHeaders: use XHeaders, IETFHeaders or both")
	}
}

// WithRequestID supplies the id that a refusal shows to the client. It is cut
// to 128 bytes and percent-escaped; an empty one is replaced by a random one.
// Mind that the ids of chi's RequestID middleware contain the host name.
func WithRequestID(id func(context.Context) string) Option {
	return func(c *config) error {
		c.requestID = id
		return unless(id != nil, "WithRequestID: the function is nil")
	}
}

// WithObserver adds an observer. There may be several.
func WithObserver(o Observer) Option {
	return func(c *config) error {
		c.observers, c.wantsEvents = append(c.observers, o), c.wantsEvents || o.Event != nil
		return nil
	}
}

// WithLogger sets where the causes of 500s and 503s go, by default to
// [slog.Default]. Under a flood they are sampled.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) error {
		c.logger = logger
		return unless(logger != nil, "WithLogger: the logger is nil")
	}
}

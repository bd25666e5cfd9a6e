// Package sampled logs errors without letting a flood of them become a flood of
// log lines.
package sampled

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// A Logger writes up to ten errors at once, and then one a second.
type Logger struct {
	to      *slog.Logger
	budget  *rate.Limiter
	skipped atomic.Int64
}

// New returns a Logger that writes to the given one, or if that is nil, to
// whatever [slog.Default] is at the time.
func New(to *slog.Logger) *Logger { return &Logger{to: to, budget: rate.NewLimiter(1, 10)} }

// Error logs err, with the number of errors skipped since the last line.
func (l *Logger) Error(ctx context.Context, message string, err error) {
	l.log(ctx, slog.LevelError, message, err)
}

// Warn is like [Logger.Error], for what has done no harm.
func (l *Logger) Warn(ctx context.Context, message string, err error) {
	l.log(ctx, slog.LevelWarn, message, err)
}

func (l *Logger) log(ctx context.Context, level slog.Level, message string, err error) {
	if !l.budget.Allow() {
		l.skipped.Add(1)
		return
	}
	attrs := []slog.Attr{slog.Any("error", err)}
	if n := l.skipped.Swap(0); n > 0 {
		attrs = append(attrs, slog.Int64("skipped", n))
	}
	cmp.Or(l.to, slog.Default()).LogAttrs(ctx, level, message, attrs...)
}

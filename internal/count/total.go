package count

import "time"

// A store whose server keeps the entries of windows and holds can still run the
// rule on their totals. These stand in for them, on a clock that shows zero.

// LogOf returns a log that holds total for a whole window.
func LogOf(total int64, window time.Duration) Log {
	return Log{newest: entry{int64(window), max(total, 0)}}
}

// Set makes h hold total for at least a window.
func (h *Holds) Set(total int64, window time.Duration) {
	if h.entries, h.total = h.entries[:0], max(total, 0); total > 0 {
		h.entries = append(h.entries, entry{int64(max(window, 1)), total})
	}
}

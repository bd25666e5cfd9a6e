package otellimit

import (
	"maps"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/metric"
)

// maxSeries leaves space for the "(other)" series below the SDK's own limit of
// 2,000, past which it would drop the limiter and the outcome as well.
const maxSeries = 1_000

type series struct {
	count, degraded, returned atomic.Int64
	ofLimiter                 []metric.RecordOption // made once, since making it allocates
}

// A table holds series. It stops growing soon after a service starts, so it is
// copied to add one and read without a lock. The zero table is empty.
type table struct {
	adding  sync.Mutex
	current atomic.Pointer[map[labels]*series]
}

// all returns the series so far. The map must not be changed.
func (t *table) all() map[labels]*series {
	if m := t.current.Load(); m != nil {
		return *m
	}
	return nil
}

// find returns the series that counts l.
func (t *table) find(l labels) *series {
	known := t.all()
	s := known[l]
	if s == nil && len(known) >= maxSeries {
		l.plan, l.limit = other, other
		s = known[l]
	}
	if s == nil && len(known) >= maxSeries*3/2 { // as an Identify may make up any code
		l.what = other
		s = known[l]
	}
	if s == nil {
		s = t.add(l)
	}
	return s
}

func (t *table) add(l labels) *series {
	t.adding.Lock()
	defer t.adding.Unlock()
	known := t.all()
	if s := known[l]; s != nil {
		return s
	}
	s := &series{ofLimiter: []metric.RecordOption{labels{limiter: l.limiter}.with()}}
	grown := map[labels]*series{l: s}
	maps.Copy(grown, known)
	t.current.Store(&grown)
	return s
}

package recordstore

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	generationBytes = 16 << 20
	entryBytes      = 100 // besides the text
)

// A cache is the records that were seen last. It is only ever a guess, which the
// database checks. When the new generation is full, the old one is dropped.
type cache struct {
	mu       sync.Mutex
	new, old map[Key]cached
	bytes    int   // of new
	swept    int64 // the Unix minute of the last sweep
}

type cached struct {
	value   string
	expires int64 // never, unless this process wrote the value
}

func (c *cache) value(key Key) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.get(key).value
}

func (c *cache) get(key Key) cached {
	if r, ok := c.new[key]; ok {
		return r
	}
	return c.old[key]
}

// differs reports whether a change has found any record to be other than it was seen last.
func (c *cache) differs(change *Change) bool {
	return slices.ContainsFunc(change.Steps, func(s Step) bool { return s.Old != c.value(s.Key) })
}

// learn notes the records as a change has left or found them.
func (c *cache) learn(change *Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range change.Steps {
		if s := &change.Steps[i]; s.Write && change.Applied {
			c.set(s.Key, cached{s.Value, s.Expires})
		} else if known := c.get(s.Key); known.value == s.Old {
			c.set(s.Key, known)
		} else {
			c.set(s.Key, cached{s.Old, never})
		}
	}
}

func (c *cache) set(key Key, r cached) {
	if c.new == nil || c.bytes > generationBytes {
		c.new, c.old, c.bytes = map[Key]cached{}, c.new, 0
	}
	c.bytes += size(key, r.value) - size(key, c.new[key].value)
	if r.value != "" {
		c.new[key] = r
	} else {
		delete(c.new, key)
		delete(c.old, key)
	}
}

func size(key Key, value string) int {
	if value == "" {
		return 0
	}
	return entryBytes + len(key.Account) + len(key.Part) + len(value)
}

// forget drops all records of the account whose own record is given.
func (c *cache) forget(own Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(func(key Key, _ cached) bool { return key.own() == own })
}

// prune drops the records that have expired, which they do on whole minutes.
func (c *cache) prune(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if minute := now.Unix() / 60; minute != c.swept {
		c.swept = minute
		c.drop(func(_ Key, r cached) bool { return r.expires <= now.Unix() })
	}
}

func (c *cache) drop(unwanted func(Key, cached) bool) {
	maps.DeleteFunc(c.old, unwanted)
	for key, r := range c.new {
		if unwanted(key, r) {
			c.bytes -= size(key, r.value)
			delete(c.new, key)
		}
	}
}

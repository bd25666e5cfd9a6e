package recordstore

import (
	"maps"
	"sync"
)

const (
	generationBytes = 16 << 20
	entryBytes      = 100 // besides the text
)

// A cache is the records that were seen last. It is only ever a guess, which the
// database checks. When the new generation is full, the old one is dropped.
type cache struct {
	mu       sync.Mutex
	new, old map[Key]string
	bytes    int // of new
}

func (c *cache) value(key Key) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if value, ok := c.new[key]; ok {
		return value
	}
	return c.old[key]
}

// learn notes the records as a change has left or found them.
func (c *cache) learn(change *Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range change.Steps {
		if s := &change.Steps[i]; s.Write && change.Applied {
			c.set(s.Key, s.Value)
		} else {
			c.set(s.Key, s.Old)
		}
	}
}

func (c *cache) set(key Key, value string) {
	if c.new == nil || c.bytes > generationBytes {
		c.new, c.old, c.bytes = map[Key]string{}, c.new, 0
	}
	c.bytes += size(key, value) - size(key, c.new[key])
	if value != "" {
		c.new[key] = value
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
	for _, generation := range []map[Key]string{c.new, c.old} {
		maps.DeleteFunc(generation, func(key Key, _ string) bool { return key.own() == own })
	}
}

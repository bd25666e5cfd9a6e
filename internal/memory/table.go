package memory

import (
	"runtime"

	"github.com/planlimit/planlimit/internal/count"
)

// A table is a hash table of accounts with linear probing. Unlike a map it
// needs no second hash or copy of the id, can be swept from a cursor, and
// shrinks.
type table struct {
	hashes []uint32 // zero marks a free slot
	slots  []slot
	size   int
}

// A slot holds an account, and a hint to its log, so that the processor can wait
// for the memory of both at once rather than for one after the other.
type slot struct {
	*account
	hint count.Hint
}

// warm starts loading all that a decision will need.
func (s *slot) warm() {
	runtime.KeepAlive(s.hint.Load() + s.idLen + byte(s.quotas[inlineQuotas-1].End()))
}

// rehint follows a change to the account's log.
func (s *slot) rehint() {
	if hint := s.log.Hint(); hint != s.hint {
		s.hint = hint
	}
}

const minSlots = 8

func (t *table) home(hash uint32) int { return int(uint64(hash) * uint64(len(t.hashes)) >> 32) }

func (t *table) after(i int) int {
	if i++; i == len(t.hashes) {
		return 0
	}
	return i
}

func (t *table) find(hash uint32, limiter, id string) *slot {
	if i := t.index(hash, limiter, id); i >= 0 {
		return &t.slots[i]
	}
	return nil
}

// index returns the slot of an account, or -1.
func (t *table) index(hash uint32, limiter, id string) int {
	if t.size == 0 {
		return -1
	}
	for i := t.home(hash); t.hashes[i] != 0; i = t.after(i) {
		if t.hashes[i] == hash {
			s := &t.slots[i]
			if s.warm(); s.is(limiter, id) {
				return i
			}
		}
	}
	return -1
}

func (t *table) insert(hash uint32, s slot) {
	if t.size >= len(t.hashes)*4/5 {
		t.resize()
	}
	i := t.home(hash)
	for t.hashes[i] != 0 {
		i = t.after(i)
	}
	t.hashes[i], t.slots[i] = hash, s
	t.size++
}

// resize leaves the table three fifths full.
func (t *table) resize() {
	old, n := *t, max(minSlots, t.size*5/3)
	*t = table{hashes: make([]uint32, n), slots: make([]slot, n)}
	for i, hash := range old.hashes {
		if hash != 0 {
			t.insert(hash, old.slots[i])
		}
	}
}

// remove frees a slot, and moves back the accounts that had probed past it.
func (t *table) remove(free int) {
	distance := func(from, to int) int { return (to - from + len(t.hashes)) % len(t.hashes) }
	for i := t.after(free); t.hashes[i] != 0; i = t.after(i) {
		if distance(t.home(t.hashes[i]), i) >= distance(free, i) {
			t.hashes[free], t.slots[free] = t.hashes[i], t.slots[i]
			free = i
		}
	}
	t.hashes[free], t.slots[free] = 0, slot{}
	t.size--
}

// shrink gives back the slots of a table that is mostly free.
func (t *table) shrink() {
	if t.size == 0 {
		*t = table{}
	} else if len(t.hashes) > max(minSlots, 8*t.size) {
		t.resize()
	}
}

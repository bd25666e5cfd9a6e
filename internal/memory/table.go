package memory

// A table is a hash table of accounts with linear probing. Unlike a map it
// needs no second hash or copy of the id, can be swept from a cursor, and
// shrinks.
type table struct {
	hashes   []uint32 // zero marks a free slot
	accounts []*account
	size     int
}

const minSlots = 8

func (t *table) home(hash uint32) int { return int(uint64(hash) * uint64(len(t.hashes)) >> 32) }

func (t *table) after(i int) int {
	if i++; i == len(t.hashes) {
		return 0
	}
	return i
}

func (t *table) find(hash uint32, limiter, id string) *account {
	if t.size == 0 {
		return nil
	}
	for i := t.home(hash); t.hashes[i] != 0; i = t.after(i) {
		if t.hashes[i] == hash && t.accounts[i].is(limiter, id) {
			return t.accounts[i]
		}
	}
	return nil
}

func (t *table) insert(hash uint32, a *account) {
	if t.size >= len(t.hashes)*3/4 {
		t.resize()
	}
	i := t.home(hash)
	for t.hashes[i] != 0 {
		i = t.after(i)
	}
	t.hashes[i], t.accounts[i] = hash, a
	t.size++
}

// resize leaves the table half full.
func (t *table) resize() {
	old, slots := *t, max(minSlots, 2*t.size)
	*t = table{hashes: make([]uint32, slots), accounts: make([]*account, slots)}
	for i, hash := range old.hashes {
		if hash != 0 {
			t.insert(hash, old.accounts[i])
		}
	}
}

// remove frees a slot, and moves back the accounts that had probed past it.
func (t *table) remove(free int) {
	distance := func(from, to int) int { return (to - from + len(t.hashes)) % len(t.hashes) }
	for i := t.after(free); t.hashes[i] != 0; i = t.after(i) {
		if distance(t.home(t.hashes[i]), i) >= distance(free, i) {
			t.hashes[free], t.accounts[free] = t.hashes[i], t.accounts[i]
			free = i
		}
	}
	t.hashes[free], t.accounts[free] = 0, nil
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

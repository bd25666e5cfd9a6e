package recordstore

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// A turn costs the database many times what a place in a batch does, so an account is
	// contended only once its requests have lost this often between them, or for this long.
	// The first loss is to be expected, of an account that another replica saw last.
	maxLosses, maxLosing = 12, 25 * time.Millisecond

	contendedFor = time.Second // unless a write ends or renews that
	maxPause     = 20 * time.Millisecond
	maxRecent    = 64
)

// losses tells which accounts keep losing to other writers. The replica that wrote
// last always guesses right, so the others would starve unless they took turns.
type losses struct {
	mu       sync.Mutex
	accounts map[Key]streak
}

type streak struct {
	length   int
	since    time.Time // its first loss
	until    time.Time // of being contended
	isolated time.Time // the same, however it fares meanwhile
	recent   []Key     // besides the account's own, that its turns have needed
}

func (s *streak) contended(now time.Time) bool { return now.Before(s.until) || now.Before(s.isolated) }

// contended reports whether an account is, and which other records its turns have needed.
func (l *losses) contended(own Key) (recent []Key, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, ok := l.accounts[own]
	return s.recent, ok && s.contended(time.Now())
}

// lose notes a loss of so many requests, and returns how long to wait before trying again.
func (l *losses) lose(own Key, requests int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, now := l.accounts[own], time.Now()
	s.length, s.since = s.length+1, cmp.Or(s.since, now)
	if s.length > 1 && s.length*requests >= maxLosses || now.Sub(s.since) > maxLosing {
		s.until = now.Add(contendedFor)
	}
	l.set(own, s)
	return min(time.Duration(s.length-maxLosses)*time.Millisecond, maxPause)
}

// isolate makes an account contended at once, as it has made a whole batch fail.
func (l *losses) isolate(own Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.accounts[own]
	s.isolated = time.Now().Add(contendedFor)
	l.set(own, s)
}

// win ends the streak of c's account. If c writes, the account stays contended only if
// told to. One that has been may be again, so its records are noted.
func (l *losses) win(c *Change, stay bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := c.Steps[0].Key
	s := l.accounts[own]
	if s.until.IsZero() && s.isolated.IsZero() {
		delete(l.accounts, own)
		return
	}
	if stay {
		s.until = time.Now().Add(contendedFor)
	} else if c.Writes() {
		s.until = time.Now()
	}
	for _, step := range c.Steps[1:] {
		if !slices.Contains(s.recent, step.Key) {
			s.recent = append(s.recent, step.Key)
		}
	}
	s.length, s.since, s.recent = 0, time.Time{}, s.recent[max(0, len(s.recent)-maxRecent):]
	l.set(own, s)
}

func (l *losses) forget(own Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.accounts, own)
}

func (l *losses) set(own Key, s streak) {
	if l.accounts == nil {
		l.accounts = map[Key]streak{}
	}
	l.accounts[own] = s
}

// prune forgets the accounts that are neither contended nor on their way to it.
func (l *losses) prune() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(l.accounts, func(_ Key, s streak) bool { return !s.contended(now) && now.Sub(s.since) > contendedFor })
}

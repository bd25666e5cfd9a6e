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

	contendedFor = time.Second // unless a win ends or renews that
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
	length int
	since  time.Time // its first loss
	until  time.Time // of being contended
	recent []Key     // besides the account's own, that its turns have needed
}

// contended reports whether an account is, and which other records its turns have needed.
func (l *losses) contended(own Key) (recent []Key, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, ok := l.accounts[own]
	return s.recent, ok && time.Now().Before(s.until)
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
	s.until = time.Now().Add(contendedFor)
	l.set(own, s)
}

// win ends the streak of the account that the steps are for, and says whether it is still
// contended. One that has been may be again, so its records are noted.
func (l *losses) win(steps []Step, still bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own, until := steps[0].Key, time.Now()
	if l.accounts[own].until.IsZero() {
		delete(l.accounts, own)
		return
	}
	if still {
		until = until.Add(contendedFor)
	}
	recent := l.accounts[own].recent
	for _, step := range steps[1:] {
		if !slices.Contains(recent, step.Key) {
			recent = append(recent, step.Key)
		}
	}
	l.set(own, streak{until: until, recent: recent[max(0, len(recent)-maxRecent):]})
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

// prune forgets the accounts that are not contended.
func (l *losses) prune() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(l.accounts, func(_ Key, s streak) bool { return now.After(s.until) })
}

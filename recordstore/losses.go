package recordstore

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// The first loss is to be expected, of an account that another replica saw last.
	contendedAfter = 3
	contendedFor   = time.Second
	maxPause       = 20 * time.Millisecond
	maxRecent      = 64
)

// losses tells which accounts keep losing to other writers. The replica that wrote
// last always guesses right, so the others would starve unless they all took turns.
type losses struct {
	mu       sync.Mutex
	accounts map[Key]streak
}

type streak struct {
	length int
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

// lose notes a loss, and returns how long to wait before trying again.
func (l *losses) lose(own Key) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.accounts[own]
	if s.length++; s.length >= contendedAfter {
		s.until = time.Now().Add(contendedFor)
	}
	l.set(own, s)
	return min(time.Duration(s.length-contendedAfter)*time.Millisecond, maxPause)
}

// isolate makes an account contended at once, as it has made a whole batch fail.
func (l *losses) isolate(own Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.accounts[own]
	s.until = time.Now().Add(contendedFor)
	l.set(own, s)
}

// win ends the streak of the account that the steps are for. If that has been contended it
// may be again, so it notes their records.
func (l *losses) win(steps []Step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := steps[0].Key
	s := l.accounts[own]
	if s.until.IsZero() {
		delete(l.accounts, own)
		return
	}
	for _, step := range steps[1:] {
		if !slices.Contains(s.recent, step.Key) {
			s.recent = append(s.recent, step.Key)
		}
	}
	l.set(own, streak{until: s.until, recent: s.recent[max(0, len(s.recent)-maxRecent):]})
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

// Package mount keeps a limiter that is mounted twice over from charging a request twice.
//
// A request that is not copied has nothing in its context, so it is known by its response's
// header, which it keeps through routers and wrappers.
package mount

import (
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
)

// Mounts are the places where one limiter is mounted, and the requests inside them.
type Mounts struct {
	handlers atomic.Int32 // it stops at two
	routes   atomic.Bool
	_        [56]byte // keeps the first shard off this cache line
	shards   [64]shard
}

type shard struct {
	sync.Mutex
	inside map[request]http.Header // the header, so that no other can get its address
	_      [48]byte
}

type request struct {
	header  uintptr
	account string
}

// AddHandler notes a mount of the limiter's Handler. Some adapters make one for each request.
func (m *Mounts) AddHandler() {
	if m.handlers.Load() < 2 {
		m.handlers.Add(1)
	}
}

// AddRoute notes that the limiter has a route.
func (m *Mounts) AddRoute() { m.routes.Store(true) }

// MayNest reports whether a Handler could be beneath another, or beneath a route. If not,
// requests need not enter.
func (m *Mounts) MayNest() bool {
	n := m.handlers.Load()
	return n > 1 || n == 1 && m.routes.Load()
}

func (m *Mounts) locate(h http.Header, account string) (*shard, request) {
	address := reflect.ValueOf(h).Pointer()
	return &m.shards[address/48%uintptr(len(m.shards))], request{address, account} // a map takes 48 bytes
}

// Enter notes the account's request with that response header as inside, unless it is
// already. It reports whether it did, and then [Mounts.Leave] must follow.
func (m *Mounts) Enter(h http.Header, account string) (first bool) {
	sh, r := m.locate(h, account)
	sh.Lock()
	defer sh.Unlock()
	if sh.inside == nil {
		sh.inside = map[request]http.Header{}
	}
	before := len(sh.inside)
	sh.inside[r] = h
	return len(sh.inside) > before
}

// Leave undoes [Mounts.Enter].
func (m *Mounts) Leave(h http.Header, account string) {
	sh, r := m.locate(h, account)
	sh.Lock()
	defer sh.Unlock()
	delete(sh.inside, r)
}

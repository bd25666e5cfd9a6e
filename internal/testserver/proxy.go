package testserver

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Fault is what a [Proxy] does to a command.
type Fault int

// The faults of a single command.
const (
	DropReply   Fault = iota + 1 // forward it, then close without replying
	DropAndDown                  // the same, and refuse all connections until Up
	StallReply                   // forward it, and never reply on that connection
	DropCommand                  // close without forwarding it
	HoldCommand                  // close towards the client, and forward it on Release
)

// A Proxy stands between a client and a test server, and makes faults to order.
type Proxy struct {
	Addr string

	target string
	work   sync.WaitGroup
	delay  atomic.Int64 // a time.Duration

	mu        sync.Mutex
	conns     map[net.Conn]bool
	down      bool
	goingDown bool // DropAndDown waits for its reply
	silent    bool
	fault     Fault
	triggers  []string // those still to come before the fault
	armed     net.Conn // where the earlier triggers were seen
	watches   map[string]*atomic.Int64
	held      func()
}

// NewProxy starts a proxy to the loopback server at target.
func NewProxy(t T, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &Proxy{Addr: listener.Addr().String(), target: target, conns: map[net.Conn]bool{}, watches: map[string]*atomic.Int64{}}
	p.work.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.work.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Down()
		p.work.Wait()
	})
	return p
}

// SetDelay adds roundTrip to the time from each command to its reply, on open
// connections too. Commands arrive at once, and their replies are held back.
func (p *Proxy) SetDelay(roundTrip time.Duration) { p.delay.Store(int64(roundTrip)) }

// Once makes a fault of the next command that contains a trigger, in any case.
// Several triggers must come in turn on one connection, and the last has the fault.
func (p *Proxy) Once(fault Fault, triggers ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault, p.triggers, p.armed = fault, triggers, nil
}

// Watch counts the commands that contain text, from now on.
func (p *Proxy) Watch(text string) *atomic.Int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watches[text] = new(atomic.Int64)
	return p.watches[text]
}

// Fired reports whether the fault given to Once has happened.
func (p *Proxy) Fired() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fault == 0 && !p.goingDown
}

// Release forwards the command that HoldCommand kept, and waits for its reply.
func (p *Proxy) Release() {
	p.mu.Lock()
	held := p.held
	p.mu.Unlock()
	held()
}

// Down closes every connection, and new ones as they come.
func (p *Proxy) Down() { p.set(true, false) }

// Silence closes every connection, and accepts new ones but forwards nothing.
func (p *Proxy) Silence() { p.set(false, true) }

// Up closes every connection, and forwards new ones again.
func (p *Proxy) Up() { p.set(false, false) }

func (p *Proxy) set(down, silent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down, p.silent, p.goingDown = down, silent, false
	for conn := range p.conns {
		_ = conn.Close()
	}
	clear(p.conns)
}

// admit registers conn, and reports whether anything is to be forwarded on it.
func (p *Proxy) admit(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		_ = conn.Close()
		return false
	}
	p.conns[conn] = true
	return !p.silent
}

// inspect counts a command, and returns its fault if it has one.
func (p *Proxy) inspect(from net.Conn, command []byte) (fault Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for text, seen := range p.watches {
		if bytes.Contains(command, []byte(text)) {
			seen.Add(1)
		}
	}
	if p.fault == 0 || p.armed != nil && p.armed != from ||
		!bytes.Contains(bytes.ToLower(command), bytes.ToLower([]byte(p.triggers[0]))) {
		return 0
	}
	if p.armed, p.triggers = from, p.triggers[1:]; len(p.triggers) == 0 {
		fault, p.fault, p.goingDown = p.fault, 0, p.fault == DropAndDown
	}
	return fault
}

func (p *Proxy) serve(client net.Conn) {
	if !p.admit(client) {
		return
	}
	defer client.Close()
	server, err := net.Dial("tcp", p.target)
	if err != nil || !p.admit(server) {
		return
	}
	var pending atomic.Int32 // the Fault that waits for the reply
	replied := make(chan struct{})
	p.work.Go(func() {
		defer close(replied)
		defer server.Close()
		defer client.Close()
		replies := newDelayLine(client)
		defer replies.close()
		relay(server, func(reply []byte) bool {
			switch Fault(pending.Load()) {
			case 0:
				replies.write(reply, time.Duration(p.delay.Load()))
				return true
			case DropAndDown:
				p.Down()
			case StallReply:
				return true
			}
			return false
		})
	})
	relay(client, func(command []byte) bool {
		fault := p.inspect(client, command)
		pending.CompareAndSwap(0, int32(fault))
		if fault == HoldCommand {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.held = func() { _, _ = server.Write(command); <-replied }
		}
		if fault == HoldCommand || fault == DropCommand {
			return false
		}
		_, err := server.Write(command)
		return err == nil
	})
	if Fault(pending.Load()) != HoldCommand {
		_ = server.Close()
	}
}

// relay passes on what it reads until the connection ends or pass returns false.
func relay(from net.Conn, pass func([]byte) bool) {
	for buffer := make([]byte, 1<<16); ; {
		if n, err := from.Read(buffer); err != nil || !pass(buffer[:n]) {
			return
		}
	}
}

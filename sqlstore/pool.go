package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"sync"
	"time"
)

const (
	maxIdle = 20 * time.Millisecond
	maxLoan = 500 * time.Millisecond // so that the limits of the application's pool still apply
)

// A pool borrows connections from the application's, and keeps them from one batch
// to the next while it is busy and others are to spare. By default database/sql
// keeps only two, and would open any more afresh for every batch.
type pool struct {
	db *sql.DB

	setUp func(context.Context, *conn) error // readies a connection for the store's use

	mu     sync.Mutex
	idle   []*conn
	closed bool
}

type conn struct {
	*sql.Conn
	borrowed time.Time
	timer    *time.Timer // gives it back once it has been idle
	suspect  bool        // it goes back at once, for database/sql to see whether it still works

	prepared map[string]*sql.Stmt
	restore  string // a statement to run before giving it back
	unnamed  []any  // leading arguments that keep the driver from naming a statement
}

// use calls f with a connection.
func (p *pool) use(ctx context.Context, f func(*conn) error) error {
	c, err := p.get(ctx)
	if err != nil {
		return err
	}
	defer p.put(c)
	return f(c)
}

func (p *pool) get(ctx context.Context) (*conn, error) {
	if c := p.takeIdle(); c != nil {
		return c, nil
	}
	borrowed, err := p.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: borrowed, borrowed: time.Now()}
	if err := p.setUp(ctx, c); err != nil {
		c.giveBack()
		return nil, err
	}
	return c, nil
}

func (p *pool) takeIdle() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	c.timer.Stop()
	return c
}

func (p *pool) put(c *conn) {
	if c.suspect || time.Since(c.borrowed) > maxLoan || p.full() || !p.keep(c) {
		c.giveBack()
	}
}

func (p *pool) keep(c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	if p.idle = append(p.idle, c); c.timer == nil {
		c.timer = time.AfterFunc(maxIdle, func() { p.expire(c) })
	} else {
		c.timer.Reset(maxIdle)
	}
	return true
}

func (p *pool) expire(c *conn) {
	p.mu.Lock()
	i := slices.Index(p.idle, c)
	if i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
	}
	p.mu.Unlock()
	if i >= 0 {
		c.giveBack()
	}
}

func (p *pool) full() bool {
	stats := p.db.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	for c := p.takeIdle(); c != nil; c = p.takeIdle() {
		c.giveBack()
	}
}

func (c *conn) giveBack() {
	for _, statement := range c.prepared {
		_ = statement.Close()
	}
	if c.restore != "" && c.exec(context.Background(), c.restore) != nil {
		c.discard()
	}
	_ = c.Close()
}

// discard closes a connection that must not serve anybody again.
func (c *conn) discard() {
	c.suspect = true
	_ = c.Raw(func(any) error { return driver.ErrBadConn })
}

// exec runs statements that have no parameters, in one round trip.
func (c *conn) exec(ctx context.Context, statements string) error {
	_, err := c.ExecContext(ctx, statements)
	return err
}

// query runs a statement that leaves nothing behind in the server's session.
func (c *conn) query(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return c.QueryContext(ctx, query, slices.Concat(c.unnamed, args)...)
}

// queryRow is query for the columns of one row.
func (c *conn) queryRow(ctx context.Context, query string, columns ...any) error {
	return c.QueryRowContext(ctx, query, c.unnamed...).Scan(columns...)
}

// rollBack ends a transaction that has failed.
func (c *conn) rollBack(ctx context.Context) {
	if c.exec(ctx, `ROLLBACK`) != nil {
		c.discard() // it may still hold locks
	}
}

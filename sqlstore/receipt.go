package sqlstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
)

// A receipt is a row that each transaction writes with a new number, so that
// after a lost reply to COMMIT it tells whether the transaction counted. Its row
// serves the next transaction unless it is left in doubt.

func receiptKey(r remote.Receipt) rowKey { return rowKey{Part: r.Slot} }

func (c *changes) saveReceipt(r remote.Receipt, now time.Time) {
	expires := now.Add(remote.AdjustMemory + time.Hour).Truncate(time.Hour)
	c.save(receiptKey(r), marshal(state{Seq: r.Seq}), expires.Unix())
}

func (b *backend) nextReceipt() remote.Receipt {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.receipts) == 0 {
		return remote.Receipt{Slot: rand.Text(), Seq: 1}
	}
	r := b.receipts[len(b.receipts)-1]
	b.receipts = b.receipts[:len(b.receipts)-1]
	r.Seq++
	return r
}

func (b *backend) reuse(r remote.Receipt) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.receipts = append(b.receipts, r)
}

// resolve finds out whether the transaction that wrote a receipt committed. That
// transaction holds the receipt's lock until it ends one way or the other.
func (b *backend) resolve(ctx context.Context, receipt remote.Receipt) (remote.Outcome, error) {
	tx, err := b.begin(ctx, b.db)
	if err != nil {
		return remote.InDoubt, err
	}
	defer func() { _ = tx.Rollback() }()
	rows := []*row{{rowKey: receiptKey(receipt)}}
	if _, err := b.lockAndLoad(ctx, tx, rows, rows, batchPatience); err != nil {
		return remote.InDoubt, fmt.Errorf("asking after a lost commit: %w", err)
	}
	if rows[0].stored == string(marshal(state{Seq: receipt.Seq})) {
		return remote.Applied, nil
	}
	return remote.NotApplied, nil
}

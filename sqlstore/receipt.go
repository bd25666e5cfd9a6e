package sqlstore

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/planlimit/planlimit/internal/remote"
)

// A receipt is a row that each transaction writes with a new number, so that
// after a lost reply to COMMIT it tells whether the transaction counted. Its row
// serves the next transaction unless it is left in doubt.

func receiptKey(r remote.Receipt) rowKey { return rowKey{Part: r.Slot} }

func receiptState(r remote.Receipt) string { return "w " + strconv.FormatUint(r.Seq, 10) }

func (c *changes) saveReceipt(r remote.Receipt, now time.Time) {
	expires := now.Add(remote.AdjustTTL + time.Hour).Truncate(time.Hour)
	c.save(receiptKey(r), receiptState(r), expires.Unix())
}

// resolve finds out whether the transaction that wrote a receipt committed. That
// transaction holds the receipt's lock until it ends one way or the other.
func (b *backend) resolve(ctx context.Context, receipt remote.Receipt) (remote.Outcome, error) {
	tx, err := b.begin(ctx, b.db)
	if err != nil {
		return remote.InDoubt, err
	}
	defer func() { _ = tx.Rollback() }()
	states, _, err := b.lock(ctx, tx, []line{{rowKey: receiptKey(receipt)}}, batchPatience)
	if err != nil {
		return remote.InDoubt, fmt.Errorf("asking after a lost commit: %w", err)
	}
	if states[0].String == receiptState(receipt) {
		return remote.Applied, nil
	}
	return remote.NotApplied, nil
}

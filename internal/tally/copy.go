package tally

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/planlimit/planlimit/ledger"
)

const (
	copyRequests  = 512 // under way at once: enough to fill a remote store's batches
	copyCharges   = 32  // in one request
	progressEvery = 1000
)

// Copy raises the counters of a store to the given periods and grants, in requests like
// base. It calls progress on the calling goroutine, with a number that the store has confirmed.
func Copy(ctx context.Context, periods iter.Seq2[ledger.Period, error], to Backend, base ledger.Request, progress func(copied int)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(copyRequests)
	var (
		r      *ledger.Request
		copied atomic.Int64
		listed int
	)
	send := func(r *ledger.Request) {
		r.Counts = make([]ledger.Count, len(r.Charges))
		group.Go(func() error {
			if err := to.Adjust(ctx, r); err != nil {
				return fmt.Errorf("planlimit: copying account %q: %w", r.Account, err)
			}
			copied.Add(int64(len(r.Charges)))
			return nil
		})
	}
	for p, err := range periods {
		if err = cmp.Or(Error(err), ctx.Err()); err != nil {
			return cmp.Or(group.Wait(), err)
		}
		if r != nil && (r.Account != p.Account || r.Key != p.Key || len(r.Charges) == copyCharges) {
			send(r)
			r = nil
		}
		if r == nil {
			r = new(base)
			r.Account, r.Key, r.Copy = p.Account, p.Key, true
		}
		r.Charges = append(r.Charges, chargeOf(&p))
		if listed++; listed%progressEvery == 0 {
			progress(int(copied.Load()))
		}
	}
	if r != nil {
		send(r)
	}
	if err := group.Wait(); err != nil {
		return err
	}
	progress(listed)
	return nil
}

func chargeOf(p *ledger.Period) ledger.Charge {
	if p.Grant {
		return ledger.Charge{Kind: ledger.Grant, Name: "grant:", Label: p.Label, Amount: p.Used}
	}
	// With its start as an anchor, a period cuts short an earlier copy of the one before it.
	return ledger.Charge{
		Name: p.Name, Label: p.Label, PerKey: p.Key != ledger.Key{}, Amount: p.Used, Overage: p.Overage, Granted: p.Granted,
		Max: p.Max, Start: p.Start, End: p.End, Keep: p.Keep, Anchor: p.Start,
	}
}

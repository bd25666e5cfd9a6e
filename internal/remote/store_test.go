package remote

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/ledger"
)

// A script is a Backend that does as it is told with each batch, and prunes nothing.
type script func(ctx context.Context, jobs []*Job)

func (s script) Run(ctx context.Context, jobs []*Job, finish func([]*Job)) {
	s(ctx, jobs)
	finish(jobs)
}

func (script) Prune(context.Context) (time.Duration, error) { return time.Hour, nil }

// eachJob returns a script that takes the given time over a batch, and then decides.
func eachJob(latency time.Duration, decide func(*Job)) script {
	return func(_ context.Context, jobs []*Job) {
		time.Sleep(latency)
		for _, job := range jobs {
			decide(job)
		}
	}
}

// admit applies a job unless it is withdrawn, and returns its amounts.
func admit(job *Job) (amounts []int64) {
	if job.Withdrawn() {
		return nil
	}
	job.Outcome = Applied
	for _, op := range job.Ops {
		op.Admitted, amounts = true, append(amounts, op.Charges[0].Amount)
	}
	return amounts
}

func start(t *testing.T, backend script) *Store {
	s := New(backend, Config{Workers: 1, SlowAfter: 48 * time.Hour, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() {
		_ = s.Close()
		time.Sleep(2 * time.Hour) // for the script to return
	})
	return s
}

func request(account string, amount int64) *ledger.Request {
	return &ledger.Request{
		Account: account, Counts: make([]ledger.Count, 1),
		Charges: []ledger.Charge{{Kind: ledger.Window, Name: "second", Amount: amount, Max: 1, Window: time.Second}},
	}
}

func month(account string, amount int64) *ledger.Request {
	r := request(account, amount)
	r.Charges[0] = ledger.Charge{Name: "month", Amount: amount, Max: 10, End: 1 << 40}
	return r
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

var errDown = errors.New("down")

func TestWaitingRequestsShareABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := start(t, eachJob(time.Second, func(job *Job) { admit(job) })), time.Now()
		var calls sync.WaitGroup
		for i := range maxBatch {
			calls.Go(func() {
				admitted, err := s.Charge(t.Context(), request(strconv.Itoa(i%10), 1))
				assert.True(t, admitted, err)
			})
		}
		calls.Wait()
		assert.LessOrEqual(t, time.Since(began), 2*time.Second)
		synctest.Wait()
		assert.Empty(t, s.accounts)
	})
}

func TestQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var applied atomic.Int64
		s := start(t, eachJob(time.Second, func(job *Job) { applied.Add(int64(len(admit(job)))) }))
		gone := within(t, 0)
		for range maxOps {
			if err := s.Adjust(gone, request("acme", 1)); !errors.Is(err, ledger.ErrPending) {
				t.Fatal(err)
			}
		}
		_, err := s.Charge(t.Context(), request("other", 1))
		assert.ErrorIs(t, err, errFull)
		assert.Equal(t, errFull, s.Adjust(gone, request("other", 1)), "not pending, so it may be repeated")

		time.Sleep(time.Hour)
		assert.EqualValues(t, maxOps, applied.Load())
		admitted, err := s.Charge(t.Context(), request("other", 1))
		assert.True(t, admitted, err)
	})
}

func TestTimedOutRequestIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []int64
		s := start(t, eachJob(time.Second, func(job *Job) { sent = append(sent, admit(job)...) }))
		var calls sync.WaitGroup
		for amount, timeout := range []time.Duration{
			time.Minute,             // holds the worker
			500 * time.Millisecond,  // times out in the queue
			1500 * time.Millisecond, // times out in a job, before that is sent
		} {
			calls.Go(func() {
				_, err := s.Charge(within(t, timeout), request("acme", int64(amount)))
				assert.Equal(t, timeout == time.Minute, err == nil, "%d: %v", amount, err)
			})
			synctest.Wait()
		}
		calls.Wait()
		require.NoError(t, s.Close())
		assert.Equal(t, []int64{0}, sent)
	})
}

func TestCallerThatHangsUpLeavesItsJobToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []int64
		s := start(t, eachJob(time.Second, func(job *Job) { sent = append(sent, admit(job)...) }))
		go func() { _, _ = s.Charge(t.Context(), request("acme", 1)) }() // holds the worker
		synctest.Wait()
		go func() { _, _ = s.Charge(t.Context(), request("acme", 2)) }()
		synctest.Wait()
		_, err := s.Charge(within(t, 1500*time.Millisecond), request("acme", 3))
		var doubt *DoubtError
		require.ErrorAs(t, err, &doubt)
		time.Sleep(time.Second)
		assert.False(t, doubt.Resolved(), "it is yet to be given back")
		require.NoError(t, s.Close())
		assert.True(t, doubt.Resolved())
		assert.Equal(t, []int64{1, 2, 3, -3}, sent)
	})
}

func TestRenewalsDoNotPileUpInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []int64
		backAt := time.Now().Add(time.Minute)
		s := start(t, eachJob(time.Millisecond, func(job *Job) {
			if job.Err = errDown; time.Now().After(backAt) {
				job.Err, sent = nil, append(sent, admit(job)...)
			}
		}))
		renewal := request("acme", 1)
		renewal.Charges[0].Kind = ledger.Hold
		for range 5 {
			err := s.Adjust(within(t, 250*time.Millisecond), renewal)
			require.Error(t, err)
			require.NotErrorIs(t, err, ledger.ErrPending)
		}
		require.ErrorIs(t, s.Adjust(within(t, 0), request("acme", 7)), ledger.ErrPending)
		time.Sleep(time.Minute)
		require.NoError(t, s.Flush(t.Context(), "", "acme"))
		assert.Equal(t, []int64{7, 0}, sent)
	})
}

func TestOneAccountCannotFillTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, eachJob(time.Millisecond, func(job *Job) { admit(job) }))
		gone := within(t, 0)
		for range maxWaiting + maxBatch {
			_ = s.Adjust(gone, request("acme", 1))
		}
		_, err := s.Charge(t.Context(), request("acme", 1))
		assert.ErrorIs(t, err, errBusy)
		admitted, err := s.Charge(t.Context(), request("other", 1))
		assert.True(t, admitted, err)
	})
}

func TestFaultySetupFailsChargesAndKeepsAdjustments(t *testing.T) {
	for _, outcome := range []Outcome{NotApplied, InDoubt} {
		synctest.Test(t, func(t *testing.T) {
			var sent []int64
			fixedAt := time.Now().Add(time.Minute)
			s := start(t, eachJob(time.Millisecond, func(job *Job) {
				switch {
				case time.Now().Before(fixedAt):
					job.Outcome, job.Err = outcome, ErrSetup
				case job.Outcome == InDoubt:
					job.Outcome = NotApplied
				default:
					sent = append(sent, admit(job)...)
				}
			}))
			require.ErrorIs(t, s.Adjust(within(t, time.Second), request("acme", 7)), ledger.ErrPending)
			_, err := s.Charge(t.Context(), request("acme", 1))
			assert.ErrorIs(t, err, ledger.ErrRejected)
			time.Sleep(time.Minute)
			require.NoError(t, s.Close())
			assert.Equal(t, []int64{7}, sent)
		})
	}
}

func TestSteadyStreamRecoversFromAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		s := start(t, eachJob(5*time.Millisecond, func(job *Job) {
			time.Sleep(time.Until(began.Add(time.Second)))
			admit(job)
		}))
		var calls sync.WaitGroup
		var failed atomic.Int64
		for ; time.Since(began) < 2*time.Second; time.Sleep(time.Millisecond) {
			afterwards := time.Since(began) > 1200*time.Millisecond
			calls.Go(func() {
				if _, err := s.Charge(within(t, 250*time.Millisecond), request("acme", 1)); err != nil && afterwards {
					failed.Add(1)
				}
			})
		}
		calls.Wait()
		assert.Zero(t, failed.Load())
	})
}

func TestAdjustmentsKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []int64
		s := start(t, eachJob(time.Second, func(job *Job) { sent = append(sent, admit(job)...) }))
		_, err := s.Charge(within(t, time.Millisecond), request("acme", 9))
		require.Error(t, err)
		for amount := range int64(4) {
			require.ErrorIs(t, s.Adjust(within(t, 0), request("acme", amount)), ledger.ErrPending)
		}
		require.NoError(t, s.Close())
		assert.Equal(t, []int64{0, 1, 2, 3}, sent)
	})
}

func TestAdjustmentOfUnknownFateIsNotRepeated(t *testing.T) {
	for name, settle := range map[string]func(*Job){
		"the server has forgotten": func(job *Job) {
			time.Sleep(AdjustTTL)
			job.Outcome = NotApplied
		},
		"the account cannot be read": func(job *Job) { job.Outcome, job.Err = NotApplied, ledger.ErrRejected },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sends := 0
				s := start(t, eachJob(0, func(job *Job) {
					if job.Outcome == InDoubt {
						settle(job)
					} else {
						sends++
						job.Outcome, job.Err = InDoubt, errDown
					}
				}))
				assert.ErrorIs(t, s.Adjust(t.Context(), request("acme", 1)), ledger.ErrPending)
				assert.Equal(t, 1, sends)
			})
		})
	}
}

func TestLostAdjustmentIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		s := New(eachJob(time.Second, func(job *Job) { job.Err = ledger.ErrRejected }),
			Config{Workers: 1, SlowAfter: time.Hour, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.ErrorIs(t, s.Adjust(within(t, 0), request("acme", -7)), ledger.ErrPending)
		require.NoError(t, s.Close())
		synctest.Wait()
		assert.Regexp(t, `adjustment was lost.*acme.*Amount:-7`, log.String())
	})
}

func TestRetriesBackOffAndEndWithClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attempts atomic.Int64
		s := start(t, eachJob(0, func(job *Job) {
			attempts.Add(1)
			job.Err = errDown
		}))
		adjusted := make(chan error)
		go func() { adjusted <- s.Adjust(t.Context(), month("acme", 1)) }()
		synctest.Wait()

		err := s.Close()
		assert.ErrorIs(t, err, errDown)
		assert.ErrorContains(t, err, `"acme"`)
		assert.Equal(t, errClosed, <-adjusted)
		assert.InDelta(t, int64(drainWait/retryAfter), attempts.Load(), 3)
	})
}

func TestStuckBatchGivesUpItsWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, eachJob(0, func(job *Job) {
			if job.Account == "stuck" {
				time.Sleep(time.Hour)
			}
			admit(job)
		}))
		s.SlowAfter = 25 * time.Millisecond
		_, err := s.Charge(within(t, time.Millisecond), request("stuck", 1))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		admitted, err := s.Charge(within(t, 50*time.Millisecond), request("other", 1))
		assert.True(t, admitted, err)
	})
}

func TestACongestedServerGetsFewerBatches(t *testing.T) {
	for name, c := range map[string]struct {
		congested bool
		waiting   int
		want      int32
	}{
		"a server with time to spare":   {false, 1, 2},
		"a congested server":            {true, worthABatch - 1, 1},
		"enough accounts to be a batch": {true, worthABatch, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			var batches atomic.Int32
			s := start(t, func(ctx context.Context, jobs []*Job) {
				batches.Add(1)
				eachJob(time.Second, func(job *Job) { admit(job) })(ctx, jobs)
			})
			s.Workers, s.Congested = 2, func() bool { return c.congested }
			var calls sync.WaitGroup
			for i := range 1 + c.waiting {
				calls.Go(func() {
					admitted, err := s.Charge(t.Context(), request(strconv.Itoa(i), 1))
					assert.True(t, admitted, err)
				})
				synctest.Wait()
			}
			assert.Equal(t, c.want, batches.Load(), "under way on %s", name)
			calls.Wait()
		})
	}
}

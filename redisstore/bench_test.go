package redisstore_test

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit/internal/testserver"
	"github.com/planlimit/planlimit/ledger"
	"github.com/planlimit/planlimit/redisstore"
)

// BenchmarkRequests has 64 callers make each kind of request, and also reports the
// server's time, which is what limits their rate.
func BenchmarkRequests(b *testing.B) {
	const day, plenty = 24 * 60 * 60, 1 << 40
	today := time.Now().Unix() / day * day
	window := func(name string, amount int64, d time.Duration) ledger.Charge {
		return ledger.Charge{Kind: ledger.Window, Name: name, Amount: amount, Max: plenty, Window: d}
	}
	quota := func(name string, amount, start, days int64) ledger.Charge {
		return ledger.Charge{Name: name, Amount: amount, Max: plenty, Start: start, End: start + days*day, Keep: day}
	}
	hold := func(name string, amount int64) ledger.Charge {
		return ledger.Charge{Kind: ledger.Hold, Name: name, Amount: amount, Max: plenty, Window: 24 * time.Second}
	}
	plain := func(anchor int64) []ledger.Charge {
		return []ledger.Charge{window("second", 1, time.Second), quota("day", 1, today, 2), quota("month", 1, anchor, 30)}
	}
	labelled := func(values int) func(int) []ledger.Charge {
		return func(int) []ledger.Charge {
			charges := append(plain(today), quota("project", 1, today, 30))
			charges[3].Label = strconv.Itoa(rand.N(values))
			return charges
		}
	}
	meters := func(int) []ledger.Charge {
		return []ledger.Charge{
			window("input", 1+rand.N[int64](999), time.Minute), hold("input", 0), window("output", 0, time.Minute), hold("output", 4000),
			quota("usd", 0, today, 30), hold("usd", 9000), hold("concurrent", 1),
		}
	}
	settle := func(r *ledger.Request) []ledger.Charge {
		release := func(i int) ledger.Charge { return r.Charges[i].Undo(&r.Counts[i]) }
		used := 1 + rand.N[int64](999)
		return []ledger.Charge{window("output", used, time.Minute), release(3), quota("usd", 2*used, today, 30), release(5), release(6)}
	}
	refund := func(r *ledger.Request) (charges []ledger.Charge) {
		for i := range r.Charges {
			charges = append(charges, r.Charges[i].Undo(&r.Counts[i]))
		}
		return charges
	}

	for _, kind := range []struct {
		name     string
		accounts int
		jobs     int // that the first account has open
		charges  func(account int) []ledger.Charge
		then     func(*ledger.Request) []ledger.Charge
	}{
		{"plain", 10_000, 0, func(int) []ledger.Charge { return plain(today) }, nil},
		{"own anchors", 10_000, 0, func(account int) []ledger.Charge { return plain(today - int64(account)) }, nil},
		{"refunded", 10_000, 0, func(int) []ledger.Charge { return plain(today) }, refund},
		{"10 labels", 1, 0, labelled(10), nil},
		{"10,000 labels", 1, 0, labelled(10_000), nil},
		{"meters", 10_000, 0, meters, settle},
		{"meters among 10 jobs", 1, 10, meters, settle},
		{"meters among 1,000 jobs", 1, 1000, meters, settle},
	} {
		b.Run(kind.name, func(b *testing.B) {
			client := testserver.RedisClient(b, testserver.Redis(b).Addr)
			store, err := redisstore.New(client)
			require.NoError(b, err)
			defer store.Close()
			for i := range kind.jobs {
				job := []ledger.Charge{hold("job:", 1), hold("usd", 9000), hold("concurrent", 1)}
				job[0].Label = strconv.Itoa(i)
				for j := range job {
					job[j].Window = time.Hour + time.Duration(i)*3*time.Second
				}
				require.NoError(b, store.Adjust(b.Context(), request("0", job...)))
			}
			serverSeconds := func() (sum float64) {
				for _, name := range []string{"used_cpu_user", "used_cpu_sys"} {
					seconds, _ := strconv.ParseFloat(client.InfoMap(b.Context(), "cpu").Item("CPU", name), 64)
					sum += seconds
				}
				return sum
			}
			before := serverSeconds()
			b.SetParallelism(max(1, 64/runtime.GOMAXPROCS(0)))
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					account := rand.N(kind.accounts)
					r := request(strconv.Itoa(account), kind.charges(account)...)
					admitted, err := store.Charge(b.Context(), r)
					if admitted && kind.then != nil {
						err = store.Adjust(b.Context(), request(r.Account, kind.then(r)...))
					}
					if !admitted || err != nil {
						b.Fatal(admitted, err)
					}
				}
			})
			b.ReportMetric((serverSeconds()-before)*1e9/float64(b.N), "server-ns/op")
		})
	}
}

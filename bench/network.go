package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/planlimit/planlimit"
	"github.com/planlimit/planlimit/internal/testserver"
)

const otherAccounts = 5_000

// A skew is how many accounts are busy, and their share of the calls.
type skew struct{ accounts, percent int }

var three, thirty, many = skew{3, 30}, skew{30, 60}, skew{150, 90}

// A link is the way from the replicas to their server.
type link struct {
	name      string
	roundTrip time.Duration
	settings  string // of each PostgreSQL connection
}

var links = []link{
	{"1 ms", time.Millisecond, ""},
	{"5 ms", 5 * time.Millisecond, ""},
	{"1 ms, slow commit", time.Millisecond, "&commit_delay=10000&commit_siblings=0"}, // of 10 ms
}

// A fleet is a number of callers, each of whose calls goes to any one replica.
type fleet struct {
	callers, replicas int
	request
	busy skew
}

// A request is what planlimit is asked. The peers are always asked the same.
type request struct {
	name  string
	start func(planlimit.Store) decider
}

var (
	plain = request{"", func(store planlimit.Store) decider { return deciding(store, fullPlan(true)) }}

	onCredit = request{", on credit", func(store planlimit.Store) decider {
		l := must(planlimit.New(store, plansOf(fullPlan(true)[:2], planlimit.PerMonth(0)), nil))
		grants := []planlimit.Grant{{ID: "paid", Limit: "month", Amount: plenty}}
		return func(account string) bool {
			caller := callerOf(account)
			caller.Grants = grants
			d, _ := l.Decide(context.Background(), caller)
			return d.Allowed
		}
	}}
	labelled = request{", with 20 labels", func(store planlimit.Store) decider {
		l := must(planlimit.New(store, plansOf(fullPlan(true), planlimit.PerMonth(planlimit.Unlimited).Per("endpoint")), nil))
		return func(account string) bool {
			d, _ := l.Decide(context.Background(), callerOf(account), planlimit.Label("endpoint", strconv.Itoa(rand.N(20))))
			return d.Allowed
		}
	}}
	metered = request{", metered", func(store planlimit.Store) decider {
		return metering(meteredLimiter(store, planlimit.PerMonth(plenty)))
	}}
)

var fleets = []fleet{
	{1, 1, plain, three}, {1, 4, plain, three}, {8, 1, plain, three}, {8, 4, plain, three},
	{200, 1, plain, three}, {200, 4, plain, three}, {200, 12, plain, three},
	{200, 12, plain, thirty}, {200, 12, plain, many},
	{200, 12, onCredit, three}, {200, 12, labelled, three}, {200, 12, metered, three},
}

func (f fleet) String() string {
	name := fmt.Sprintf("%d/%d%s", f.callers, f.replicas, f.name)
	if f.busy != three {
		name += fmt.Sprintf(", %d%% for %d accounts", f.busy.percent, f.busy.accounts)
	}
	return name
}

// A site is a server, with the ways to make a replica that reaches it through addr.
type site struct {
	server *testserver.Server
	clear  func()
	store  func(s *scope, addr string, l link) planlimit.Store
	peers  []func(s *scope, addr string, l link) decider
}

func networkSuite(*scope) {
	accounts := newIDs(many.accounts + otherAccounts)
	for _, kind := range []struct {
		name, peer string
		links      []link
		start      func(*scope, ids) site
	}{
		{"PostgreSQL", "one UPSERT", links, postgresSite},
		{"Redis", "fastest peer, three limits", links[:2], redisSite},
	} {
		within(func(s *scope) {
			var at site
			for _, l := range kind.links {
				for _, f := range fleets {
					name := l.name + ", " + f.String()
					if !wanted(kind.name + ": " + name) {
						continue
					}
					if at.server == nil {
						at = kind.start(s, accounts)
						table(kind.name+" on a network, with 30% of the calls for three busy accounts, or as stated, and the rest for 5,000",
							"round trip, callers/replicas", "decisions a second", "503s", "p99 of the 5,000", "p99 of the busy",
							"miscounted", kind.peer, "planlimit's lead")
					}
					row(append([]string{name}, at.compare(l, f, accounts)...)...)
				}
			}
		})
	}
}

func postgresSite(s *scope, accounts ids) site {
	server := testserver.Postgres(s)
	open := func(s *scope, addr string, l link) *sql.DB {
		db := closing(s, must(sql.Open("pgx", testserver.PostgresURL(addr)+"&search_path=limits,public"+l.settings)))
		db.SetMaxOpenConns(16)
		db.SetMaxIdleConns(16)
		return db
	}
	within(func(s *scope) { must(open(s, server.Addr, link{}).Exec(`ALTER SYSTEM SET max_connections = 300`)) })
	server.Stop()
	server.Start()

	direct := open(s, server.Addr, link{})
	createUsageTable(direct) // in public, since the other schema is yet to be made
	all := make([]string, accounts.len())
	for i := range all {
		all[i] = accounts.at(i)
	}
	must(direct.Exec(`INSERT INTO usage SELECT unnest($1::text[]), '2028-01', 1`, all))
	return site{
		server: server,
		clear:  func() { must(direct.Exec(`DROP SCHEMA IF EXISTS limits CASCADE; CREATE SCHEMA limits`)) },
		store:  func(s *scope, addr string, l link) planlimit.Store { return onPostgres(s, open(s, addr, l)) },
		peers: []func(*scope, string, link) decider{
			func(s *scope, addr string, l link) decider { return upserting(s, open(s, addr, l)) },
		},
	}
}

func redisSite(s *scope, _ ids) site {
	server := testserver.Redis(s)
	direct := testserver.RedisClient(s, server.Addr)
	at := site{
		server: server,
		clear:  func() { check(direct.FlushAll(context.Background()).Err()) },
		store: func(s *scope, addr string, _ link) planlimit.Store {
			return onRedis(s, testserver.RedisClient(s, addr))
		},
	}
	for _, peer := range redisPeers(fullPlan(true), "") {
		at.peers = append(at.peers, func(s *scope, addr string, _ link) decider { return peer.start(s, testserver.RedisClient(s, addr)) })
	}
	return at
}

// compare returns the cells of one row.
func (at site) compare(l link, f fleet, accounts ids) []string {
	through := func(s *scope) string {
		proxy := testserver.NewProxy(s, at.server.Addr)
		proxy.SetDelay(l.roundTrip)
		return proxy.Addr
	}
	at.clear()
	var own *skewedLoad
	within(func(s *scope) {
		addr := through(s)
		own = newSkewedLoad(f, accounts, func() decider { return f.start(at.store(s, addr, l)) })
		own.callEach()
		own.run()
	})
	var miscounted int64
	within(func(s *scope) { miscounted = own.audit(at.store(s, at.server.Addr, link{})) })

	var best float64
	for _, peer := range at.peers {
		if *alone {
			break
		}
		within(func(s *scope) {
			addr := through(s)
			load := newSkewedLoad(f, accounts, func() decider { return peer(s, addr, l) })
			load.run()
			best = max(best, load.servedPerSecond())
		})
	}
	return []string{
		whole(own.servedPerSecond()), whole(own.all.failed), own.others.quantile(0.99), own.busy.quantile(0.99),
		whole(miscounted), whole(best), times(own.servedPerSecond() / best),
	}
}

// A skewedLoad calls a fleet, and keeps its own record of what was served.
type skewedLoad struct {
	callers  int
	skew     skew
	replicas []decider
	accounts ids
	served   []atomic.Int64 // for each account

	all, busy, others timing // of the last run
}

func newSkewedLoad(f fleet, accounts ids, replica func() decider) *skewedLoad {
	l := &skewedLoad{callers: f.callers, skew: f.busy, accounts: accounts, served: make([]atomic.Int64, accounts.len())}
	for range f.replicas {
		l.replicas = append(l.replicas, replica())
	}
	return l
}

func (l *skewedLoad) call(c *caller, account int) bool {
	served := l.replicas[c.intN(len(l.replicas))](l.accounts.at(account))
	if served {
		l.served[account].Add(1)
	}
	return served
}

// callEach makes the first call of each account.
func (l *skewedLoad) callEach() { timeEach(400, l.accounts.len(), forever, l.call) }

// run measures the load, after a moment of it to open connections.
func (l *skewedLoad) run() {
	const most = 2_000_000
	took, isBusy := make([]time.Duration, most), make([]bool, most)
	for _, d := range []time.Duration{*remoteRun / 4, *remoteRun} {
		l.all = timeEach(l.callers, most, d, func(c *caller, i int) bool {
			account := l.skew.accounts + c.intN(otherAccounts)
			if isBusy[i] = c.intN(100) < l.skew.percent; isBusy[i] {
				account = c.intN(l.skew.accounts)
			}
			start := time.Now()
			defer func() { took[i] = time.Since(start) }()
			return l.call(c, account)
		})
	}
	for i := range l.all.sorted {
		if isBusy[i] {
			l.busy.sorted = append(l.busy.sorted, took[i])
		} else {
			l.others.sorted = append(l.others.sorted, took[i])
		}
	}
	slices.Sort(l.busy.sorted)
	slices.Sort(l.others.sorted)
}

func (l *skewedLoad) servedPerSecond() float64 {
	return l.all.perSecond() - float64(l.all.failed)/l.all.elapsed.Seconds()
}

// audit returns how many calls the statements have too many or too few, account by account.
func (l *skewedLoad) audit(store planlimit.Store) (miscounted int64) {
	excess := map[string]int64{}
	for i := range l.served {
		excess[l.accounts.at(i)] = -l.served[i].Load()
	}
	limiter := must(planlimit.New(store, plansOf(fullPlan(true)), identify))
	for statement, err := range limiter.Statements(context.Background(), planlimit.StatementQuery{Limit: "month"}) {
		check(err)
		excess[statement.Account] += statement.Used
	}
	for _, n := range excess {
		miscounted += max(n, -n)
	}
	return miscounted
}

// Package planlimit gives a net/http or chi service the limits and billing counts
// of a commercial API: plans, exact rolling limits, quotas with overage, token
// budgets, prepaid credit, X-RateLimit headers and JSON errors.
//
//	r.Use(planlimit.Middleware(planlimit.NewMemoryStore(), planlimit.DefaultPlans(), identify))
//
// An [Identify] function, such as [APIKey], turns a request into a [Caller]: the
// account that pays, its key and its plan. The plan's limits become charges,
// which a [Store] applies all or none, so a refusal costs nothing. The result is
// a [Decision], written as headers and perhaps an error body.
//
// [MemoryStore] forgets on restart. To bill on the counts, use package sqlstore
// or redisstore, and [New], whose [Limiter] also has:
//
//   - [Limiter.Route] for route groups, costs, meters and bulk requests
//   - [Limiter.Decide] for queue workers and RPC interceptors
//   - [Limiter.Statements] for invoices
//   - [Limiter.Usage], [Limiter.Credit] and [Limiter.Erase] for support
//   - [Limiter.SetUsage] and [Limiter.CopyTo] for moving in, and between stores
//   - [Limiter.UsageHandler] for customers
//
// # Words
//
//   - A limit is rolling ([PerSecond]), a quota for a calendar period ([PerMonth]),
//     or on the requests that run at once ([Concurrent]). [ParsePlans] reads them from a file.
//   - Overage is what is served past a quota, to be billed ([Limit.WithOverage]).
//   - A meter is something that requests use, such as tokens or money ([Limit.Of]).
//   - A hold counts against limits while a request runs, and bills nothing until it is
//     settled ([Reserve], [Decision.SettleAll]).
//   - A [Grant] is credit beyond what the plan includes.
//   - A label counts an account's projects or endpoints apart ([Limit.Per]).
package planlimit

// Package planlimit gives a net/http or chi service the rate limits of a
// commercial API: plans, exact rolling limits, daily and monthly quotas with
// overage, X-RateLimit headers and JSON errors.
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
//   - [Limiter.Route] for route groups, costs and bulk requests
//   - [Limiter.Decide] for queue workers and RPC interceptors
//   - [Limiter.Statements] for invoices
//   - [Limiter.Usage], [Limiter.Credit] and [Limiter.Reset] for support
//   - [Limiter.UsageHandler] for customers
package planlimit

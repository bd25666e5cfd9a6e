package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/planlimit/planlimit/internal/testserver"
)

const forever = time.Hour

type redisContender struct {
	name  string
	start func(*scope, redis.UniversalClient) decider
}

// inTurn asks a peer for each rule, as stacked middleware would.
func inTurn(rules []rule, allow func(ctx context.Context, key string, r rule) bool) decider {
	return func(account string) bool {
		for i, r := range rules {
			if !allow(context.Background(), strconv.Itoa(i)+account, r) {
				return false
			}
		}
		return true
	}
}

func redisContenders() []redisContender {
	all := []redisContender{{"planlimit, full plan", func(s *scope, client redis.UniversalClient) decider {
		return deciding(onRedis(s, client), fullPlan(true))
	}}}
	if *alone {
		return all
	}
	return slices.Concat(all, redisPeers(fullPlan(true), ", three limits"), redisPeers(oneLimit(true), ", one limit"))
}

func redisPeers(rules []rule, suffix string) []redisContender {
	return []redisContender{{"redis_rate" + suffix, func(_ *scope, client redis.UniversalClient) decider {
		limiter := redis_rate.NewLimiter(client)
		return inTurn(rules, func(ctx context.Context, key string, r rule) bool {
			result, err := limiter.Allow(ctx, key, redis_rate.Limit{Rate: r.n, Burst: r.n, Period: r.period})
			return err == nil && result.Allowed > 0
		})
	}}, {"ulule" + suffix, func(_ *scope, client redis.UniversalClient) decider {
		store := must(ululeredis.NewStore(client))
		return inTurn(rules, func(ctx context.Context, key string, r rule) bool {
			result, err := store.Get(ctx, key, ulule.Rate{Period: r.period, Limit: int64(r.n)})
			return err == nil && !result.Reached
		})
	}}}
}

// redisServers are the servers under test.
type redisServers []*redis.Client

// sum adds up fields of INFO over the servers.
func (servers redisServers) sum(section string, fields ...string) (sum float64) {
	for _, server := range servers {
		for _, info := range must(server.InfoMap(context.Background(), section).Result()) {
			for _, field := range fields {
				sum += must(strconv.ParseFloat(info[field], 64))
			}
		}
	}
	return sum
}

func (servers redisServers) cpu() float64 { return servers.sum("cpu", "used_cpu_sys", "used_cpu_user") }

// bytesPerAccount is the size of all keys, over the number of accounts.
func (servers redisServers) bytesPerAccount(accounts int) float64 {
	ctx, total := context.Background(), int64(0)
	for _, server := range servers {
		for _, key := range must(server.Keys(ctx, "*").Result()) {
			total += server.MemoryUsage(ctx, key, 0).Val()
		}
	}
	return float64(total) / float64(accounts)
}

func redisSuite(s *scope) {
	single := redisClient(s)
	compareOnRedis("Redis", single, redisServers{single})

	var addrs []string
	var nodes redisServers
	for _, server := range testserver.RedisCluster(s) {
		addrs, nodes = append(addrs, server.Addr), append(nodes, testserver.RedisClient(s, server.Addr))
	}
	compareOnRedis("Cluster of three", closing(s, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})), nodes)
}

func compareOnRedis(where string, client redis.UniversalClient, servers redisServers) {
	for _, l := range loads {
		if title := where + ": " + l.name; wanted(title) {
			table(title, "limiter", "decisions a second", "planlimit's lead", "p50", "p99", "Redis CPU a decision", "bytes an account")
			var own float64
			for i, contender := range redisContenders() {
				within(func(s *scope) {
					for _, server := range servers {
						check(server.FlushAll(context.Background()).Err())
					}
					decide := contender.start(s, client)
					accounts := l.prepare(decide)
					bytes, before := servers.bytesPerAccount(l.accounts), servers.cpu()
					t := l.run(decide, accounts)
					cpu := (servers.cpu() - before) / float64(len(t.sorted))
					if i == 0 {
						own = t.perSecond()
					}
					row(contender.name, t.rate(), times(own/t.perSecond()), t.quantile(0.5), t.quantile(0.99), fmt.Sprintf("%.1f µs", cpu*1e6), whole(bytes))
				})
			}
		}
	}
}

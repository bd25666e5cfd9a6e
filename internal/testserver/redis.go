package testserver

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// Redis starts redis-server, or the program that PLANLIMIT_REDIS_SERVER names,
// without snapshots and with the given further settings.
func Redis(t T, settings ...string) *Server {
	t.Helper()
	program := find(t, cmp.Or(os.Getenv("PLANLIMIT_REDIS_SERVER"), "redis-server"), "redis-server")
	return startRedis(t, program, append([]string{`save ""`}, settings...))
}

func startRedis(t T, program string, settings []string) *Server {
	t.Helper()
	s := &Server{Addr: FreeAddr(t), t: t, dir: tempDir(t), halt: syscall.SIGKILL}
	config := filepath.Join(s.dir, "server.conf")
	settings = append([]string{"bind 127.0.0.1", "port " + portOf(s.Addr)}, settings...)
	must(t, os.WriteFile(config, []byte(strings.Join(settings, "\n")+"\n"), 0o600))
	s.command = func() *exec.Cmd { return exec.Command(program, config) }
	s.ready = func() error {
		conn, err := net.Dial("tcp", s.Addr) // first, since go-redis logs each failure to dial
		if err != nil {
			return err
		}
		_ = conn.Close()
		client := redis.NewClient(&redis.Options{Addr: s.Addr})
		defer client.Close()
		return client.Ping(context.Background()).Err()
	}
	t.Cleanup(s.Stop)
	s.Start()
	return s
}

// RedisClient returns a client with default options, which the test closes.
func RedisClient(t T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// RedisCluster starts three primaries that share the slots.
func RedisCluster(t T) []*Server {
	t.Helper()
	return RedisClusterOf(t, 3)
}

// RedisClusterOf starts a number of primaries that share the slots, with the given
// further settings.
func RedisClusterOf(t T, primaries int, settings ...string) []*Server {
	t.Helper()
	const slots = 16384
	ctx := context.Background()
	var servers []*Server
	for i := range primaries {
		server := joinCluster(t, servers, i+1, settings...)
		must(t, RedisClient(t, server.Addr).ClusterAddSlotsRange(ctx, i*slots/primaries, (i+1)*slots/primaries-1).Err())
		servers = append(servers, server)
	}
	awaitCluster(t, servers...)
	return servers
}

// RedisClusterReplica adds a replica of cluster[primary], and waits until it follows.
func RedisClusterReplica(t T, cluster []*Server, primary int) *Server {
	t.Helper()
	ctx := context.Background()
	server := joinCluster(t, cluster, len(cluster)+1)
	awaitCluster(t, server)
	client, id := RedisClient(t, server.Addr), RedisClient(t, cluster[primary].Addr).ClusterMyID(ctx).Val()
	must(t, client.ClusterReplicate(ctx, id).Err())
	Await(t, "the replica", func() error { return reports(client.Info(ctx, "replication"), "master_link_status:up") })
	for _, other := range cluster {
		client := RedisClient(t, other.Addr)
		Await(t, "news of the replica", func() error { return reports(client.ClusterNodes(ctx), "slave "+id) })
	}
	return server
}

// joinCluster starts a node without slots, and has the others meet it.
func joinCluster(t T, others []*Server, epoch int, settings ...string) *Server {
	t.Helper()
	ctx, bus := context.Background(), portOf(FreeAddr(t))
	server := Redis(t, append([]string{
		"cluster-enabled yes", "cluster-port " + bus, "cluster-announce-ip 127.0.0.1", "repl-diskless-sync-delay 0",
	}, settings...)...)
	must(t, RedisClient(t, server.Addr).Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", epoch).Err())
	for _, other := range others {
		must(t, RedisClient(t, other.Addr).Do(ctx, "CLUSTER", "MEET", "127.0.0.1", portOf(server.Addr), bus).Err())
	}
	return server
}

func awaitCluster(t T, servers ...*Server) {
	t.Helper()
	for _, server := range servers {
		client := RedisClient(t, server.Addr)
		Await(t, "the cluster", func() error { return reports(client.ClusterInfo(context.Background()), "cluster_state:ok") })
	}
}

// SentinelName is the name under which [RedisSentinel] watches its primary.
const SentinelName = "main"

// RedisSentinel starts a primary, its replica and a sentinel that knows both.
func RedisSentinel(t T) (primary, replica, sentinel *Server) {
	t.Helper()
	ctx := context.Background()
	program := find(t, "redis-sentinel", "redis-sentinel")
	primary = Redis(t, "repl-diskless-sync-delay 0")
	replica = Redis(t, "replicaof 127.0.0.1 "+portOf(primary.Addr))
	follower := RedisClient(t, replica.Addr)
	Await(t, "the replica", func() error { return reports(follower.Info(ctx, "replication"), "master_link_status:up") })
	sentinel = startRedis(t, program, []string{
		"sentinel monitor " + SentinelName + " 127.0.0.1 " + portOf(primary.Addr) + " 1",
		"sentinel down-after-milliseconds " + SentinelName + " 1000",
		"sentinel failover-timeout " + SentinelName + " 2000",
	})
	watcher := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr})
	defer watcher.Close()
	Await(t, "the sentinel", func() error {
		replicas, err := watcher.Replicas(ctx, SentinelName).Result()
		if err == nil && (len(replicas) == 0 || replicas[0]["master-link-status"] != "ok") {
			err = errors.New("it has not met the replica")
		}
		return err
	})
	return primary, replica, sentinel
}

func reports(info *redis.StringCmd, line string) error {
	if info.Err() == nil && !strings.Contains(info.Val(), line) {
		return errors.New(info.Val())
	}
	return info.Err()
}

package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// PgBouncer starts a pooler in transaction mode before a PostgreSQL server. It has
// few connections, and takes them in turn, so that a client soon meets them all.
func PgBouncer(t T, postgres *Server) *Server {
	t.Helper()
	program := find(t, "pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	s := &Server{Addr: FreeAddr(t), t: t, dir: tempDir(t), halt: syscall.SIGTERM}
	config := fmt.Sprintf(`[databases]
postgres = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 8
server_round_robin = 1
`, portOf(postgres.Addr), portOf(s.Addr))
	must(t, os.WriteFile(filepath.Join(s.dir, "pgbouncer.ini"), []byte(config), 0o644))
	owner := unprivileged(t, s.dir)
	s.command = func() *exec.Cmd {
		cmd := exec.Command(program, "pgbouncer.ini")
		cmd.SysProcAttr = owner
		return cmd
	}
	s.ready = func() error { return pingPostgres(s.Addr) }
	t.Cleanup(s.Stop)
	s.Start()
	return s
}

package testserver

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
)

// Postgres starts PostgreSQL with its default durability. Under root it runs as
// the user nobody, since it refuses to run as root.
func Postgres(t T) *Server {
	t.Helper()
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	slices.Reverse(debian)
	initdb, err := filepath.EvalSymlinks(find(t, "initdb", "postgresql", debian...))
	must(t, err)

	s := &Server{Addr: FreeAddr(t), t: t, dir: tempDir(t), halt: syscall.SIGQUIT}
	owner := unprivileged(t, s.dir)
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), program), append([]string{"-D", "data"}, args...)...)
		cmd.Dir, cmd.SysProcAttr = s.dir, owner
		return cmd
	}
	if output, err := command("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	s.command = func() *exec.Cmd { return command("postgres", "-h", "127.0.0.1", "-p", portOf(s.Addr), "-k", "") }
	s.ready = func() error { return pingPostgres(s.Addr) }
	t.Cleanup(s.Stop)
	s.Start()
	return s
}

func pingPostgres(addr string) error {
	db, err := sql.Open("pgx", PostgresURL(addr))
	if err != nil {
		return err
	}
	defer db.Close()
	return db.Ping()
}

// PostgresURL returns the data source name of the server, or its proxy, at addr.
func PostgresURL(addr string) string {
	return fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable", addr)
}

// unprivileged returns who should run a server, and gives them dir.
func unprivileged(t T, dir string) *syscall.SysProcAttr {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	must(t, err)
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	must(t, os.Chown(dir, uid, gid))
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
}

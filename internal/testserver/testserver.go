// Package testserver starts real servers on loopback, in temporary folders, for
// tests and benchmarks.
package testserver

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// T is the part of testing.TB that servers need.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// find returns the path of a program. Without it the test is skipped, or fails
// if PLANLIMIT_NO_SKIP is set.
func find(t T, program, debianPackage string, elsewhere ...string) string {
	t.Helper()
	for _, candidate := range append([]string{program}, elsewhere...) {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	stop := t.Skipf
	if os.Getenv("PLANLIMIT_NO_SKIP") != "" {
		stop = t.Fatalf
	}
	stop("%s is not on PATH: install it, on Debian with: apt-get install %s", program, debianPackage)
	return ""
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("test server: %v", err)
	}
}

func tempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "planlimit-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

var usedPorts sync.Map

// FreeAddr returns a loopback address that nothing listens on. Its port is below
// those that the kernel hands out, so no connection takes it before a server has
// started, or while one is stopped.
func FreeAddr(t T) string {
	t.Helper()
	for range 100 {
		port := 12_000 + rand.N(20_000)
		if _, used := usedPorts.LoadOrStore(port, true); used {
			continue
		}
		if l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			must(t, l.Close())
			return l.Addr().String()
		}
	}
	t.Fatalf("test server: found no free port")
	return ""
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// Await fails the test unless ready returns nil within half a minute.
func Await(t T, what string, ready func() error) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		err := ready()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

// A Server is a process that can be stopped and started again on its address.
type Server struct {
	Addr string

	t       T
	dir     string
	command func() *exec.Cmd
	ready   func() error
	halt    syscall.Signal
	running *exec.Cmd
}

// Start starts a server that has been stopped, and waits until it answers.
func (s *Server) Start() {
	s.t.Helper()
	logPath := filepath.Join(s.dir, "server.log")
	log, err := os.Create(logPath)
	must(s.t, err)
	defer log.Close()
	cmd := s.command()
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	must(s.t, cmd.Start())
	s.running = cmd
	Await(s.t, cmd.Path+", process "+strconv.Itoa(cmd.Process.Pid), func() error {
		err := s.ready()
		if err != nil {
			output, _ := os.ReadFile(logPath)
			return &exec.Error{Name: string(output), Err: err}
		}
		return nil
	})
}

// Stop ends the server as a crash would, with no chance to save anything.
func (s *Server) Stop() {
	if s.running != nil {
		_ = s.running.Process.Signal(s.halt)
		_ = s.running.Wait()
		s.running = nil
	}
}

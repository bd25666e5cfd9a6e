package remotetest

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/planlimit/planlimit"
)

const (
	sourceVariable = "PLANLIMIT_TEST_SOURCE"
	anchorVariable = "PLANLIMIT_TEST_ANCHOR"
	nameVariable   = "PLANLIMIT_TEST_NAME"

	processQuota = 600
)

var processLimits = []planlimit.Limit{planlimit.PerSecond(1e6).PerKey(), planlimit.PerMonth(processQuota)}

// Main is the TestMain of a package that calls [Run], which starts the test binary
// again for its serving processes.
func Main(m *testing.M, open Open) {
	if source := os.Getenv(sourceVariable); source != "" {
		log.Fatal(serve(open, source, os.Getenv(nameVariable)))
	}
	WaitTogether()
	m.Run()
}

// WaitTogether raises the default of -parallel, for tests that mostly wait. It is
// for TestMain.
func WaitTogether() { _ = flag.Set("test.parallel", "6") }

// serve prints its address, and serves until it is killed or its parent has gone.
func serve(open Open, source, name string) error {
	// A later anchor than the other processes' would be a new subscription.
	if err := anchor.UnmarshalText([]byte(os.Getenv(anchorVariable))); err != nil {
		return err
	}
	store, _, err := open(context.Background(), source, quiet)
	if err != nil {
		return err
	}
	limiter, err := newLimiter(store, processLimits, planlimit.WithName(name), planlimit.WithLogger(slog.Default()))
	if err != nil {
		return err
	}
	streams, err := streamHandler(store, name)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/", limiter.Handler(serveOK))
	mux.Handle("/stream", streams)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = listener.Close()
	}()
	fmt.Println(listener.Addr())
	return http.Serve(listener, mux)
}

type process struct {
	cmd    *exec.Cmd
	url    string
	client http.Client
}

func startProcess(t *testing.T, target Target, name string) *process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	p := &process{cmd: exec.Command(self), client: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}}
	p.cmd.Env = append(os.Environ(), sourceVariable+"="+target.distant(t), nameVariable+"="+name, anchorVariable+"="+anchor.Format(time.RFC3339Nano))
	p.cmd.Stderr = os.Stderr
	_, err = p.cmd.StdinPipe()
	require.NoError(t, err)
	output, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.cmd.Start())
	t.Cleanup(p.kill)
	addr, _, err := bufio.NewReader(output).ReadLine()
	require.NoError(t, err)
	p.url = "http://" + string(addr)
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// status posts, since net/http would repeat a GET whose connection broke.
func (p *process) status(key string) int {
	r, _ := http.NewRequest(http.MethodPost, p.url, nil)
	r.Header.Set("X-API-Key", key)
	response, err := p.client.Do(r)
	if err != nil {
		return noAnswer
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

func processesShareQuota(t *testing.T, target Target) {
	s := NewService(t, target.Store(t), processLimits...)
	var processes [3]*process
	for i := range processes {
		processes[i] = startProcess(t, target, s.Name)
	}
	load := StartLoad(t, 24, func(client int) int { return processes[client%3].status("acme") })
	load.Await(http.StatusForbidden, 100)
	saw := load.Stop()
	assert.Equal(t, Statuses{http.StatusOK: processQuota, http.StatusForbidden: saw[http.StatusForbidden]}, saw)
	assert.Equal(t, processQuota, s.Used("acme"))
}

func killedProcessLosesNothing(t *testing.T, target Target) {
	const kills, clients = 20, 8
	s := NewService(t, target.Store(t), processLimits...)
	var saw [kills]Statuses
	for i := range saw {
		p := startProcess(t, target, s.Name)
		load := StartLoad(t, clients, func(int) int { return p.status(strconv.Itoa(i)) })
		load.Await(http.StatusOK, 20+i)
		p.kill()
		saw[i] = load.Stop()
	}
	var served, stored, worst int
	for i := range saw {
		ok, used := saw[i][http.StatusOK], s.Used(strconv.Itoa(i))
		assert.GreaterOrEqual(t, used, ok, "kill %d lost a count", i)
		assert.LessOrEqual(t, used, ok+saw[i][noAnswer], "kill %d counted more than was in flight", i)
		served, stored, worst = served+ok, stored+used, max(worst, used-ok)
	}
	t.Logf("%d kills with %d clients: %d served, %d stored, at most %d over in one kill", kills, clients, served, stored, worst)
}

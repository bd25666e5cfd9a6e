package testserver

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func echoThroughProxy(t testing.TB, roundTrip time.Duration) net.Conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	t.Cleanup(func() { _ = listener.Close() })
	proxy := NewProxy(t, listener.Addr().String())
	proxy.SetDelay(roundTrip)
	conn, err := net.Dial("tcp", proxy.Addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestPipelinedCommandsShareTheDelay(t *testing.T) {
	const roundTrip, commands = 300 * time.Millisecond, "abcdefghijklmnopqrstuvwxyz"
	conn := echoThroughProxy(t, roundTrip)
	start := time.Now()
	for i := range commands {
		_, err := io.WriteString(conn, commands[i:i+1])
		require.NoError(t, err)
		time.Sleep(time.Millisecond) // so that each is a packet
	}
	replies := make([]byte, len(commands))
	_, err := io.ReadFull(conn, replies)
	require.NoError(t, err)
	assert.Equal(t, commands, string(replies))
	assert.GreaterOrEqual(t, time.Since(start), roundTrip)
	assert.Less(t, time.Since(start), 13*roundTrip)
}

func BenchmarkRoundTripOfOneMillisecond(b *testing.B) {
	conn, buffer := echoThroughProxy(b, time.Millisecond), make([]byte, 1)
	for b.Loop() {
		_, _ = conn.Write(buffer)
		_, _ = conn.Read(buffer)
	}
}

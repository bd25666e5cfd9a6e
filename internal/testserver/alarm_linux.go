package testserver

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm sleeps to within some microseconds. An idle Go program on Linux wakes
// from time.Sleep up to a millisecond late, which would double a short round trip.
type alarm struct {
	fd   int
	file *os.File // lets the runtime poll fd
}

func newAlarm() alarm {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return alarm{}
	}
	return alarm{fd, os.NewFile(uintptr(fd), "timerfd")}
}

func (a alarm) sleep(d time.Duration) {
	if a.file == nil || unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil {
		time.Sleep(d)
		return
	}
	var expirations [8]byte
	_, _ = a.file.Read(expirations[:])
}

func (a alarm) close() { _ = a.file.Close() }

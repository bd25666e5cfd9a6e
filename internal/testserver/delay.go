package testserver

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// A delayLine passes on each write at the time given for it, in order. A write
// does not wait for those before it, so pipelined replies share one delay.
type delayLine struct {
	packets chan packet
	work    sync.WaitGroup
}

type packet struct {
	data []byte
	due  time.Time
}

func newDelayLine(to io.Writer) *delayLine {
	l := &delayLine{packets: make(chan packet, 256)}
	l.work.Go(func() {
		alarm := newAlarm()
		defer alarm.close()
		for p := range l.packets {
			if wait := time.Until(p.due); wait > 0 {
				alarm.sleep(wait)
			}
			_, _ = to.Write(p.data) // whoever reads that connection sees it fail too
		}
	})
	return l
}

func (l *delayLine) write(data []byte, delay time.Duration) {
	l.packets <- packet{bytes.Clone(data), time.Now().Add(delay)}
}

// close waits until all has been passed on.
func (l *delayLine) close() {
	close(l.packets)
	l.work.Wait()
}

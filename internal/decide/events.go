package decide

import (
	"github.com/planlimit/planlimit/internal/events"
	"github.com/planlimit/planlimit/internal/tally"
)

// Open makes events wait for r, whose charges may be given back until it is closed.
func (r *Result) Open() { r.tracked = r.engine.Events != nil }

// Close undoes [Result.Open].
func (r *Result) Close() {
	r.open.Close()
	r.tracked = false
}

// cross keeps the thresholds that t, which the store has just applied, has reached.
func (r *Result) cross(t *tally.Tally) {
	r.Crossings = append(r.Crossings, events.Crossings(t, r.engine.WarnPercent)...)
}

// Crossed reports whether r has reached a threshold since the last [Result.Note].
func (r *Result) Crossed() bool { return len(r.Crossings) > r.noted }

// Note gives those thresholds to the tracker, which calls send for each that holds.
func (r *Result) Note(send events.Sender) {
	for _, x := range r.Crossings[r.noted:] {
		x.Send = send
		r.engine.Events.Note(x)
	}
	r.noted = len(r.Crossings)
}

package ledger

// UnknownMax is the Max of a period that was stored without one.
const UnknownMax = -1

// A Period is what one quota used in one day or month.
type Period struct {
	Account, Name, Label   string
	Key                    Key
	Start, End, Keep       int64 // as in Charge
	Used, Overage, Granted int64 // as in Count
	Max                    int64 // of the last charge that added to it, or UnknownMax

	// Grant marks what is no period but a grant, of which only Account, Label
	// (its id) and Used are set.
	Grant bool
}

// A Query selects periods of one limiter. Times are in Unix seconds.
type Query struct {
	Limiter        string
	Account        string // empty for every account
	Name           string // empty for every quota
	After, Through int64  // After < End <= Through
	Now            int64  // periods no longer kept at this time are left out
	Grants         bool   // grants of which anything is spent are listed too
}

// Selects reports whether q asks for p, a period of the limiter that q names.
func (q *Query) Selects(p *Period) bool {
	switch {
	case q.Account != "" && q.Account != p.Account:
		return false
	case p.Grant:
		return q.Grants && p.Used > 0
	}
	return (q.Name == "" || q.Name == p.Name) && q.After < p.End && p.End <= q.Through && q.Now < p.End+p.Keep
}

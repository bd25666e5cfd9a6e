// Package stripetest is a loopback server that stands in for Stripe's billing meters.
// It keeps these rules, from Stripe's pages on recording usage and on the grace period,
// and from the comments in stripe-go:
//
//   - A timestamp is within the past 35 days, or up to 5 minutes in the future.
//   - An identifier is refused for 24 hours after its first use, and then forgotten.
//   - A raw meter sums all events. A pre-aggregated one counts, of those with timestamps
//     in one UTC hour, only the one that it received last.
//   - An invoice has the events with timestamps in its period that arrived before it was
//     finalised.
//
// Stripe also aggregates with a delay, for which [Lag] stands.
package stripetest

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"github.com/stripe/stripe-go/v85"
)

// The meters, whose event names are their ids.
const (
	HourlyMeter = "mtr_hourly"
	RawMeter    = "mtr_raw"
)

// Lag is how long an event takes to count.
const Lag = time.Minute

// A Server has a [HourlyMeter] and a [RawMeter].
type Server struct {
	now func() time.Time
	mux *http.ServeMux

	mu          sync.Mutex
	events      []event
	identifiers map[string]time.Time
}

type event struct {
	meter, customer     string
	value               int64
	timestamp, received time.Time
}

// New returns a server that lives by the given clock.
func New(now func() time.Time) *Server {
	s := &Server{now: now, mux: http.NewServeMux(), identifiers: map[string]time.Time{}}
	s.mux.HandleFunc("GET /v1/billing/meters/{id}", getMeter)
	s.mux.HandleFunc("POST /v1/billing/meter_events", s.createEvent)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// Dial serves h on loopback, and returns a client of it that does not retry.
func Dial(h http.Handler) (client *stripe.Client, stop func()) {
	web := httptest.NewServer(h)
	return stripe.NewClient("sk_test_loopback", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &web.URL, HTTPClient: web.Client(), MaxNetworkRetries: new(int64(0)), LeveledLogger: &stripe.LeveledLogger{},
	}))), web.Close
}

func getMeter(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	window, found := map[string]stripe.BillingMeterEventTimeWindow{HourlyMeter: "hour", RawMeter: ""}[id]
	if !found {
		refuse(w, http.StatusNotFound, "No such meter.")
		return
	}
	_ = json.NewEncoder(w).Encode(stripe.BillingMeter{
		ID: id, EventName: id, EventTimeWindow: window,
		DefaultAggregation: &stripe.BillingMeterDefaultAggregation{Formula: "sum"},
		CustomerMapping:    &stripe.BillingMeterCustomerMapping{EventPayloadKey: "stripe_customer_id"},
		ValueSettings:      &stripe.BillingMeterValueSettings{EventPayloadKey: "value"},
	})
}

func (s *Server) createEvent(w http.ResponseWriter, r *http.Request) {
	now, identifier := s.now(), r.FormValue("identifier")
	e := event{meter: r.FormValue("event_name"), customer: r.FormValue("payload[stripe_customer_id]"), timestamp: now, received: now}
	if seconds, err := strconv.ParseInt(r.FormValue("timestamp"), 10, 64); err == nil {
		e.timestamp = time.Unix(seconds, 0)
	}
	var err error
	e.value, err = strconv.ParseInt(r.FormValue("payload[value]"), 10, 64)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil, e.customer == "":
		refuse(w, http.StatusBadRequest, "The payload needs a customer and a value.")
	case e.timestamp.Before(now.AddDate(0, 0, -35)), e.timestamp.After(now.Add(5 * time.Minute)):
		refuse(w, http.StatusBadRequest, "The timestamp is out of range.")
	case identifier != "" && now.Sub(s.identifiers[identifier]) < 24*time.Hour:
		refuse(w, http.StatusBadRequest, "The identifier has been used.")
	default:
		s.events, s.identifiers[identifier] = append(s.events, e), now
		_ = json.NewEncoder(w).Encode(stripe.BillingMeterEvent{EventName: e.meter, Timestamp: e.timestamp.Unix()})
	}
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]map[string]string{"error": {"type": "invalid_request_error", "message": message}})
}

// Invoice returns the quantity on a customer's invoice for a period.
func (s *Server) Invoice(customer string, start, end, finalised time.Time) (quantity int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	hours := map[int64]int64{}
	for _, e := range s.events {
		switch {
		case e.customer != customer, e.timestamp.Before(start), !e.timestamp.Before(end), e.received.Add(Lag).After(finalised):
		case e.meter == HourlyMeter:
			hours[e.timestamp.Unix()/3600] = e.value
		default:
			quantity += e.value
		}
	}
	for _, value := range hours {
		quantity += value
	}
	return quantity
}

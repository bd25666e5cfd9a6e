package redisstore

import "context"

// Prune does one round of pruning, and reports whether it ended a pass over the keys.
func (s *Store) Prune(ctx context.Context) (finished bool, err error) {
	rest, err := s.backend.Prune(ctx)
	return rest.Seconds() > 1, err
}

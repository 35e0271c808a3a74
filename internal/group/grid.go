package group

import "time"

// Grid is the times at which a group's checkpoints are due: At, and every Every before and after it.
type Grid struct {
	At    time.Time
	Every time.Duration
}

// Last returns the latest of them that is not after t.
func (g Grid) Last(t time.Time) time.Time {
	return t.Add(-(t.Sub(g.At)%g.Every + g.Every) % g.Every)
}

// Next returns the first of them after t.
func (g Grid) Next(t time.Time) time.Time { return g.Last(t).Add(g.Every) }

// deadline is how long a checkpoint's first batch waits for the others.
func (g Grid) deadline() time.Duration { return min(g.Every/3, 5*time.Second) }

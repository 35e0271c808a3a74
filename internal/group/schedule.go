package group

import "time"

// Schedule is the times at which a group's checkpoints are due: At, plus or minus any multiple of Every.
type Schedule struct {
	At    time.Time
	Every time.Duration
}

// Last returns the latest checkpoint time that is not after t.
func (g Schedule) Last(t time.Time) time.Time {
	return t.Add(-(t.Sub(g.At)%g.Every + g.Every) % g.Every)
}

// Next returns the first checkpoint time after t.
func (g Schedule) Next(t time.Time) time.Time { return g.Last(t).Add(g.Every) }

// deadline is how long a checkpoint's first batch waits for the others.
func (g Schedule) deadline() time.Duration { return min(g.Every/3, 5*time.Second) }

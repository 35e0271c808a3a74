package source

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// lastRead is when a partition's last record was read, and how old it was then.
type lastRead struct {
	at  time.Time
	age time.Duration
}

// noteBacklog records whether a fetch, which must have records, left more to read in its partition. The caller holds mu.
func (s *Consumer) noteBacklog(key partitionKey, p kgo.FetchPartition) {
	last := p.Records[len(p.Records)-1]
	if last.Offset+1 >= p.LastStableOffset {
		delete(s.unfinished, key)
		return
	}
	now := time.Now()
	s.unfinished[key] = lastRead{now, max(1, now.Sub(last.Timestamp))}
}

// Backlog is zero if the polls so far have left no readable record in Kafka.
// Otherwise it is about the age of the oldest one.
func (s *Consumer) Backlog() (age time.Duration) {
	// What is left of a partition may be only aborted records, which no poll shows.
	const forgetAfter = 5 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, last := range s.unfinished {
		if time.Since(last.at) > forgetAfter {
			delete(s.unfinished, key)
		} else {
			age = max(age, last.age)
		}
	}
	return age
}

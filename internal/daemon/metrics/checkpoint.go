package metrics

import (
	"slices"
	"time"

	"github.com/apache/iceberg-go"
)

// maxSamples bounds the work and memory of a checkpoint of any size.
const maxSamples = 1024

// NoTime is the time, in Unix microseconds, of a record that has none.
const NoTime = -1 << 63

// Checkpoint is what is measured of one batch. The zero value is ready, and it
// belongs to the batch's owner.
type Checkpoint struct {
	// samples has every (1<<thinned)th of the records, and so stands for all of them.
	samples []sample
	thinned uint
	records int64

	bad             map[string]int64
	rows, bytes     int64
	files           []int64
	sealed, flushed time.Time
	stored          bool
}

type sample struct{ kafka, event int64 }

// Sample counts n more records, and calls times for the Kafka timestamp and event time of those that it samples.
func (c *Checkpoint) Sample(n int, times func(i int) (kafka, event int64)) {
	for end := c.records + int64(n); ; {
		if len(c.samples) == maxSamples {
			for i := range maxSamples / 2 {
				c.samples[i] = c.samples[2*i]
			}
			c.samples, c.thinned = c.samples[:maxSamples/2], c.thinned+1
		}
		next := int64(len(c.samples)) << c.thinned
		if next >= end {
			c.records = end
			return
		}
		kafka, event := times(int(next - c.records))
		c.samples = append(c.samples, sample{kafka, event})
	}
}

// Decoded counts a chunk's records as they join c. bad counts, by reason, those that are dead letters or skipped.
func (t *Table) Decoded(c *Checkpoint, records, rows, bytes, lateRecords int64, bad map[string]int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.stages[decodeStage].pass(records, bytes)
	t.totals.stages[writeStage].pass(rows, bytes)
	t.totals.counts[late] += float64(lateRecords)
	for reason, n := range bad {
		if c.bad == nil {
			c.bad = map[string]int64{}
		}
		c.bad[reason] += n
		t.totals.bad[reason] += n
	}
}

// Sealed notes that a checkpoint has begun, delay after it was due.
func (t *Table) Sealed(c *Checkpoint, delay time.Duration) {
	c.sealed = t.lock()
	defer t.mu.Unlock()
	c.flushed = c.sealed
	t.inFlight = append(t.inFlight, c)
	t.seals++
	t.observe(startDelay, delay.Seconds(), 1)
}

// Flushed notes that a checkpoint's files are stored.
func (t *Table) Flushed(c *Checkpoint, files []iceberg.DataFile) {
	now := t.lock()
	defer t.mu.Unlock()
	t.advance(now)
	c.flushed, c.stored = now, true
	for _, file := range files {
		c.rows, c.bytes, c.files = c.rows+file.Count(), c.bytes+file.FileSizeBytes(), append(c.files, file.FileSizeBytes())
	}
	t.totals.stages[uploadStage].pass(c.rows, 0)
}

// Committed notes that a checkpoint has just reached the table. began is when its commit started, and lettersStored
// when the first part, the dead letters, was done. If another member committed it, began is an estimate and
// lettersStored is zero.
func (t *Table) Committed(c *Checkpoint, began, lettersStored time.Time, hasEventTime bool) {
	now := t.lock()
	defer t.mu.Unlock()
	t.advance(now)
	// The checkpoint missed its group's commit if it waited for about an interval although the commit itself was quick.
	if t.group.CommitsAsOne() && began.Sub(c.sealed) >= t.interval*9/10 && now.Sub(began) < t.interval/2 {
		t.totals.counts[lateCheckpoints]++
	}
	if began.Before(c.flushed) {
		began = c.flushed
	}
	if lettersStored.Before(began) {
		lettersStored = began
	}
	t.inFlight = slices.DeleteFunc(t.inFlight, func(other *Checkpoint) bool { return other == c })
	t.totals.counts[completed]++
	t.totals.stages[commitStage].pass(c.rows, c.bytes)
	t.committed = now
	t.clearFailures()

	t.observe(flushPhase, c.flushed.Sub(c.sealed).Seconds(), 1)
	t.observe(queuePhase, began.Sub(c.flushed).Seconds(), 1)
	t.observe(lettersPhase, lettersStored.Sub(began).Seconds(), 1)
	t.observe(commitPhase, now.Sub(lettersStored).Seconds(), 1)
	t.observe(allPhases, now.Sub(c.sealed).Seconds(), 1)
	t.observe(checkpointRecords, float64(c.records), 1)
	for _, size := range c.files {
		t.observe(fileBytes, float64(size), 1)
	}
	for reason, n := range c.bad {
		t.totals.badCommitted[reason] += n
	}

	between := func(which int, from, to, weight int64) {
		if from != NoTime && to != NoTime {
			t.observe(which, (float64(to)-float64(from))/1e6, weight)
		}
	}
	stride, at := int64(1)<<c.thinned, now.UnixMicro()
	for i, s := range c.samples {
		weight := min(stride, c.records-int64(i)*stride)
		between(kafkaToCommit, s.kafka, at, weight)
		between(endToEnd, s.event, at, weight)
		if hasEventTime {
			between(eventToKafka, s.event, s.kafka, weight)
		}
	}
}

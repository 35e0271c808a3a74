package group

import (
	"fmt"
	"slices"

	"ingest/checkpoint"
)

// This file compares batches with the table's offsets.

// pending returns the member's own batches that are not committed yet.
func (m *Member[T]) pending() []*Item[T] {
	return slices.DeleteFunc(slices.Clone(m.own), func(item *Item[T]) bool { return item.inTable })
}

// markCommitted marks the member's batches that the table has. It has a batch if, in each of the batch's partitions, its
// offset is the end of that batch or of a later one. If the other batches do not continue from the table's offsets,
// markCommitted asks for a load.
func (m *Member[T]) markCommitted() {
	reached := map[partition]bool{}
	for _, item := range slices.Backward(m.own) {
		all := true
		for _, r := range item.Ranges {
			if m.view.next(r) == r.End.Next {
				reached[partitionOf(r)] = true
			}
			all = all && reached[partitionOf(r)]
		}
		item.inTable = item.inTable || all
	}
	if _, misfits := m.fitting(m.pending()); len(misfits) > 0 {
		m.needsLoad = true
	}
}

// misfit returns checkpoint.ErrStale if a load has just shown that a batch of the member's can never be committed.
func (m *Member[T]) misfit() error {
	var ranges []checkpoint.Range
	for _, item := range m.pending() {
		if item.checked {
			ranges = append(ranges, item.Ranges...)
		}
	}
	_, err := m.view.Offsets.Advance(ranges)
	return err
}

// fitting orders as many of items as it can so that each starts where the table ends after the ones before it. The rest
// are misfits.
func (m *Member[T]) fitting(items []*Item[T]) (fit, misfits []*Item[T]) {
	moved := map[partition]int64{}
	for misfits = slices.Clone(items); ; {
		before := len(fit)
		misfits = slices.DeleteFunc(misfits, func(item *Item[T]) bool {
			for _, r := range item.Ranges {
				next, ok := moved[partitionOf(r)]
				if !ok {
					next = m.view.next(r)
				}
				if next != r.Base {
					return false
				}
			}
			for _, r := range item.Ranges {
				moved[partitionOf(r)] = r.End.Next
			}
			fit = append(fit, item)
			return true
		})
		if len(fit) == before {
			return fit, misfits
		}
	}
}

// partition identifies a Kafka partition within one generation of the table's offsets.
type partition struct {
	topic, topicID, generation string
	number                     int32
}

func partitionOf(r checkpoint.Range) partition {
	return partition{r.Topic, r.TopicID, r.Generation, r.Partition}
}

// otherGeneration is the table's offset for a range of another topic ID or generation. It equals no range's base or end.
const otherGeneration = checkpoint.None - 1

// next returns the table's next offset in a range's partition.
func (v View) next(r checkpoint.Range) int64 {
	topic, known := v.Offsets[r.Topic]
	if !known || topic.ID != r.TopicID || topic.Generation != r.Generation {
		return otherGeneration
	}
	return topic.Next(r.Partition)
}

// passed reports that the table has gone beyond the start of one of the batch's ranges.
func (v View) passed(b Batch) bool {
	return slices.ContainsFunc(b.Ranges, func(r checkpoint.Range) bool { return v.next(r) > r.Base })
}

// CheckForward returns checkpoint.ErrStale if ordinary commits cannot have led from the earlier offsets to the later, as
// after a rollback or `ingest offsets set`. A commit checks only its own partitions, so this is what notices that an idle
// partition was moved back.
func CheckForward(earlier, later checkpoint.Offsets, topics []string) error {
	for _, name := range topics {
		was, now := earlier[name], later[name]
		if now.Generation != was.Generation {
			return fmt.Errorf("%w: its offsets for topic %q were set anew", checkpoint.ErrStale, name)
		}
		for partition, p := range was.Positions {
			if now.Next(partition) < p.Next {
				return fmt.Errorf("%w: it was rolled back", checkpoint.ErrStale)
			}
		}
	}
	return nil
}

package group

import (
	"fmt"
	"slices"

	"ingest/checkpoint"
)

// This file compares batches with the table's offsets.

// pending returns the member's batches that the table lacks.
func (m *Member[T]) pending() []*Item[T] {
	return slices.DeleteFunc(slices.Clone(m.own), func(item *Item[T]) bool { return item.shown })
}

// settle marks the member's batches that the table shows: in each of a batch's
// partitions it stands at the end of that batch, or of a later one. If the rest
// do not lead on from there, it asks for a load.
func (m *Member[T]) settle() {
	reached := map[partition]bool{}
	for _, item := range slices.Backward(m.own) {
		all := true
		for _, r := range item.Ranges {
			if m.view.next(r) == r.End.Next {
				reached[partitionOf(r)] = true
			}
			all = all && reached[partitionOf(r)]
		}
		item.shown = item.shown || all
	}
	if _, misfits := m.fitting(m.pending()); len(misfits) > 0 {
		m.doubt = true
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

// fitting puts as many of items as it can in an order in which each starts where the table then ends.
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

// partition is one of a topic, under one generation of the table's offsets.
type partition struct {
	topic, topicID, generation string
	number                     int32
}

func partitionOf(r checkpoint.Range) partition {
	return partition{r.Topic, r.TopicID, r.Generation, r.Partition}
}

// elsewhere is no range's base, and no range's end.
const elsewhere = checkpoint.None - 1

// next returns where the table stands in a range's partition.
func (v View) next(r checkpoint.Range) int64 {
	topic, known := v.Offsets[r.Topic]
	if !known || topic.ID != r.TopicID || topic.Generation != r.Generation {
		return elsewhere
	}
	return topic.Next(r.Partition)
}

// passed reports that the table has gone beyond the start of one of the batch's ranges.
func (v View) passed(b Batch) bool {
	return slices.ContainsFunc(b.Ranges, func(r checkpoint.Range) bool { return v.next(r) > r.Base })
}

// Undone returns checkpoint.ErrStale if the later offsets are not ones that commits lead to.
// A commit checks only its own partitions, so this is what notices that an idle one was moved back.
func Undone(earlier, later checkpoint.Offsets, topics []string) error {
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

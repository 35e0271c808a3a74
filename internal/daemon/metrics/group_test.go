package metrics

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"

	"ingest/internal/daemon/health"
	"ingest/internal/group"
	"ingest/internal/kafka/source"
)

func newSender() *clockedTable {
	r := newClockedTable(0)
	r.meta, _ = table.NewMetadata(iceberg.NewSchema(0), nil, table.UnsortedSortOrder, "file:///t", nil)
	r.SetGroup(health.GroupReport{Role: "sender", Member: "m298", Committer: "m299", Members: 300})
	return r
}

func TestOnlyGroupsThatHaveChangedAreDescribed(t *testing.T) {
	sender, alone, resting := newSender(), newClockedTable(0), newClockedTable(0)
	alone.SetGroup(health.GroupReport{Role: "alone", Members: 1})
	alone.Assigned(nil)
	asked := func(answer source.Membership) (tables int) {
		listMembers(t.Context(), func(_ context.Context, uuids ...string) []source.Membership {
			require.Equal(t, []string{sender.meta.TableUUID().String()}, uuids)
			tables++
			return []source.Membership{answer}
		}, []*Table{alone.Table, sender.Table, resting.Table})
		return tables
	}
	steady := source.Membership{Committer: "m299"}
	for i := range 300 {
		steady.Members = append(steady.Members, health.MemberReport{Name: fmt.Sprint("m", i), Partitions: 100, Assigned: map[string][]int32{"a": make([]int32, 50), "b": make([]int32, 50)}})
	}
	require.Equal(t, []int{1, 1, 1, 0}, []int{asked(source.Membership{Err: errors.New("down")}), asked(source.Membership{Rebalancing: true}), asked(steady), asked(steady)})

	members := sender.Report().Members
	require.Len(t, members, maxMembers)
	self := members[maxMembers-2]
	require.Equal(t, []string{"m298", "m299"}, []string{self.Name, members[maxMembers-1].Name})
	require.Equal(t, []int{100, 50, maxAssigned - 50}, []int{self.Partitions, len(self.Assigned["a"]), len(self.Assigned["b"])})

	sender.Assigned(nil)
	require.Equal(t, 1, asked(source.Membership{Rebalancing: true}))
	require.Equal(t, members, sender.Report().Members)
	sender.SetGroup(health.GroupReport{})
	require.Zero(t, asked(steady))
	require.Empty(t, sender.Report().Members)
}

func TestDirectCommitsAreAFallbackUnlessAskedFor(t *testing.T) {
	r := newClockedTable(0)
	for reason, want := range map[string]bool{group.ErrOff.Error(): false, "no right": true} {
		r.SetGroup(health.GroupReport{Role: "direct", Reason: reason, Members: 2})
		require.Equal(t, want, r.Report().Group.Fallback)
	}
}

func TestASenderThatWaitsForItsCommitterIsNotBusy(t *testing.T) {
	r, c := newSender(), &Checkpoint{}
	r.Sealed(c, 0)
	r.Flushed(c, nil)
	r.Begin(AwaitingMemory)
	r.pass(20)
	got := r.Report()
	require.Equal(t, 20.0, got.Checkpoints.Waiting)
	for _, stage := range got.Stages {
		require.Equal(t, []float64{0, 1}, []float64{stage.Busy, stage.Blocked}, stage.Name)
	}
}

func TestLateCheckpoints(t *testing.T) {
	for _, c := range []struct {
		name                string
		flush, wait, commit int // seconds, at an interval of 9
		late                int64
	}{
		{"waits for the deadline", 0, 3, 1, 0},
		{"is slow, like all the others", 5, 0, 1, 0},
		{"joins the next commit", 5, 4, 1, 1},
		{"queues behind slow commits", 0, 12, 20, 0},
	} {
		r, checkpoint := newSender(), &Checkpoint{}
		r.Sealed(checkpoint, 0)
		r.pass(c.flush)
		r.Flushed(checkpoint, nil)
		r.pass(c.wait)
		began := r.clock
		r.pass(c.commit)
		r.Committed(checkpoint, began, time.Time{}, false)
		require.Equal(t, c.late, r.Report().Checkpoints.Late, c.name)
		require.Equal(t, r.clock, r.Report().Contents.LastCommit)
	}
}

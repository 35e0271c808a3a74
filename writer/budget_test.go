package writer

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestAStalledAccountLeavesTheOthersTheirFloor(t *testing.T) {
	b := NewBudget(800)
	stalled, busy := b.Account(), b.Account()
	require.EqualValues(t, 600, stalled.Share())
	stalled.Add(600)
	require.True(t, stalled.Full())
	require.EqualValues(t, 200, busy.Share())
	busy.Add(199)
	require.False(t, busy.Full())
	busy.Add(1)
	require.True(t, busy.Full())

	stalled.Add(-350)
	require.EqualValues(t, 400, busy.Share())
	stalled.Close()
	stalled.Add(-250)
	require.EqualValues(t, 800, busy.Share())
	require.Zero(t, stalled.Used())
}

func TestAccountsThatPauseStayWithinTheLimit(t *testing.T) {
	g := newGenerator(1)
	b := NewBudget(1000)
	accounts := []*Account{b.Account(), b.Account(), b.Account(), b.Account(), b.Account()}
	var sum, peak int64
	for range 50_000 {
		a := pick(g, accounts...)
		n := int64(1)
		if g.IntN(500) == 0 {
			n = -g.Int64N(a.Used() + 1)
		} else if a.Full() {
			require.GreaterOrEqual(t, a.Used(), int64(100))
			continue
		}
		a.Add(n)
		sum += n
		peak = max(peak, sum)
	}
	require.EqualValues(t, 1000, peak)
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(100)
		a, other := b.Account(), b.Account()
		require.NoError(t, a.Wait(t.Context()))
		a.Add(90)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, a.Wait(ended), context.Canceled)

		for _, free := range []func(){other.Close, func() { a.Add(-50) }} {
			done := make(chan error, 1)
			go func() { done <- a.Wait(t.Context()) }()
			synctest.Wait()
			require.Empty(t, done)
			free()
			require.NoError(t, <-done)
			a.Add(20)
		}
	})
}

func TestResizeChangesTheShares(t *testing.T) {
	b := NewBudget(1000)
	a := b.Account()
	a.Add(600)
	if b.Resize(500); !a.Full() || a.Share() != 500 {
		t.Errorf("with less memory: full %t, share %d", a.Full(), a.Share())
	}
	go b.Resize(700)
	if err := a.Wait(t.Context()); err != nil {
		t.Error(err)
	}
}

package testkit

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

var putData = Op{"shop.orders", "put", "/w/data/a.parquet"}

func TestPatternsMatchWholeWords(t *testing.T) {
	for pattern, want := range map[string]bool{
		"": true, "put": true, "data shop.orders": true, "close|put data": true, putData.String(): true,
		"shop": false, "put manifest": false, "get|open": false,
	} {
		require.Equal(t, want, putData.Matches(pattern), pattern)
	}
}

func TestFaultsApplyInTurn(t *testing.T) {
	f, effects := NewFaults(t), 0
	put := func(wantErr error, wantEffects int) {
		t.Helper()
		require.ErrorIs(t, f.Do(t.Context(), putData, func() error { effects++; return nil }), wantErr)
		require.Equal(t, wantEffects, effects)
	}
	f.Always("commit", FailBefore)
	f.Next("put", FailBefore, FailAfter)
	put(ErrInjected, 0)
	put(ErrInjected, 1)
	put(nil, 2)

	killed := false
	restart := f.Crash(2, "put", FailAfter, func() { killed = true })
	put(nil, 3)
	put(ErrInjected, 4)
	require.True(t, killed)
	put(ErrInjected, 4)
	restart()
	put(nil, 5)
	require.Len(t, f.Seen("put"), 7)
}

func TestGateHoldsUntilOpened(t *testing.T) {
	f, done := NewFaults(t), make(chan error, 1)
	gate := f.Hold("put")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, f.Do(ended, putData, nil), context.Canceled)
	go func() { done <- f.Do(t.Context(), putData, func() error { return nil }) }()
	Eventually(t, "the second put is held", func() bool { return gate.Held() == 2 })
	require.Empty(t, done)
	gate.Open()
	require.NoError(t, <-done)
}

package catalog

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCallsThatHangHoldUpOthersOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, began := make(throttle, 2), time.Now()
		calls.admit(t.Context())()
		hanging := []func(){calls.admit(t.Context()), calls.admit(t.Context())}
		require.Zero(t, time.Since(began))
		defer calls.admit(t.Context())()
		require.Equal(t, slowCall, time.Since(began))
		for _, done := range hanging {
			done()
		}
		require.Len(t, calls, 1)
	})
}

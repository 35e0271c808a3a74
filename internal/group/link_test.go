package group

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTableThatDoesNotReceiveHoldsNoOtherUp(t *testing.T) {
	f := newFleet(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	topic := NewTopic("single", kadm.NewClient(f.client), []kgo.Opt{kgo.SeedBrokers(f.broker.ListenAddrs()...)})
	defer topic.Close()
	stuck, err := topic.Open(ctx, "stuck", true)
	require.NoError(t, err)
	other, err := topic.Open(ctx, "other", true)
	require.NoError(t, err)
	for range 200 {
		_, err = stuck.Send(Message{News: &News{Hello: true}})
		require.NoError(t, err)
	}
	_, err = other.Send(Message{From: "a", News: &News{Hello: true}})
	require.NoError(t, err)
	got, err := other.Receive(ctx)
	require.NoError(t, err)
	require.Equal(t, "a", got.From)
}

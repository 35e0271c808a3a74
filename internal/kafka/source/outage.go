package source

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/kafka"
)

// outageLog reports brokers that cannot be reached, which franz-go retries
// without a word.
type outageLog struct {
	log  *slog.Logger
	last atomic.Int64 // Unix time of the last warning
}

var _ kgo.HookBrokerConnect = (*outageLog)(nil)

func (o *outageLog) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	const everySeconds = 30
	now, last := time.Now().Unix(), o.last.Load()
	// A seek cancels the fetch that is under way, and with it any dial.
	if err != nil && !errors.Is(err, context.Canceled) && now-last >= everySeconds && o.last.CompareAndSwap(last, now) {
		o.log.Warn("cannot reach a broker; retrying", "host", broker.Host, "port", broker.Port, "error", kafka.Explain(err))
	}
}

// Package demo is an embedded broker with sample traffic, for trying ingest
// with nothing installed.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"ingest/internal/daemon"
	"ingest/internal/daemon/health"
	"ingest/internal/retry"
)

// What the demo streams.
const (
	Table      = "shop.orders"
	topic      = "orders"
	perSecond  = 2000
	badOneIn   = 2500
	firstBad   = 50 // early, so that the shortest demo has a dead-letter table to query
	configName = "ingest.yaml"
	heading    = "# Written by `ingest demo`, whose broker ends with it.\n"
)

// Demo is a running broker and a config for it.
type Demo struct {
	ConfigPath string
	Warehouse  string
	broker     *kfake.Cluster
}

// Start starts the broker, and writes its config into dir. It clears what an
// earlier demo left there, and refuses a directory that holds anything else.
func Start(dir string) (*Demo, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	d := &Demo{ConfigPath: filepath.Join(dir, configName), Warehouse: filepath.Join(dir, "warehouse")}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		if old, _ := os.ReadFile(d.ConfigPath); !bytes.HasPrefix(old, []byte(heading)) {
			return nil, fmt.Errorf("%s holds files that are not a demo's: choose another directory with --dir", dir)
		}
	}
	if err := errors.Join(os.RemoveAll(d.Warehouse), os.MkdirAll(dir, 0o750)); err != nil {
		return nil, err
	}
	if d.broker, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, topic)); err != nil {
		return nil, err
	}
	config := heading + fmt.Sprintf(`kafka:
  brokers: [%s]
catalog:
  warehouse: %s
state_dir: %s
tables:
  - name: %s
    topics: [%s]
    schema:
      total: decimal(12,2)
    partition_by: [day(placed_at)]
    checkpoint:
      interval: 1s
`, d.broker.ListenAddrs()[0], quote(d.Warehouse), quote(filepath.Join(dir, "state")), Table, topic)
	if err := os.WriteFile(d.ConfigPath, []byte(config), 0o600); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// quote makes a path one YAML value in which nothing is expanded.
func quote(path string) string { return strconv.Quote(strings.ReplaceAll(path, "${", "$${")) }

// Close stops the broker.
func (d *Demo) Close() { d.broker.Close() }

// Feed sends orders for a duration, and runs the daemon until its tables hold them all, or until stop ends. It tells
// committed of each new snapshot, and returns how many orders it sent.
func (d *Demo) Feed(
	abort, stop context.Context, tables *daemon.Daemon, duration time.Duration, committed func(health.Progress),
) (int64, error) {
	group, stop := errgroup.WithContext(stop)
	stop, finish := context.WithCancel(stop)
	var sent atomic.Int64 // zero until all are sent
	group.Go(func() error { return tables.Run(abort, stop) })
	group.Go(func() error {
		n, err := d.produce(stop, duration)
		sent.Store(n)
		return err
	})
	for shown := int64(0); retry.Sleep(stop, 50*time.Millisecond); {
		p := tables.Progress()[0]
		if p.Snapshots > shown {
			shown = p.Snapshots
			committed(p)
		}
		if all := sent.Load(); all > 0 && p.Rows+p.DeadLetters >= all || p.State == health.Halted {
			break
		}
	}
	finish()
	err := group.Wait()
	return sent.Load(), err
}

// produce sends orders, a few of them bad, until duration has passed or ctx
// ends. It returns how many the broker has.
func (d *Demo) produce(ctx context.Context, duration time.Duration) (sent int64, err error) {
	client, err := kgo.NewClient(kgo.SeedBrokers(d.broker.ListenAddrs()...), kgo.DefaultProduceTopic(topic))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	const step = 50 * time.Millisecond
	ticks := time.NewTicker(step)
	defer ticks.Stop()
	for end := time.Now().Add(duration); ctx.Err() == nil && (sent == 0 || time.Now().Before(end)); <-ticks.C {
		records := make([]*kgo.Record, perSecond*step/time.Second)
		for i := range records {
			id := sent + int64(i) + 1
			records[i] = &kgo.Record{Key: strconv.AppendInt(nil, id, 10), Value: order(id)}
		}
		if err := client.ProduceSync(context.WithoutCancel(ctx), records...).FirstErr(); err != nil {
			return sent, err
		}
		sent += int64(len(records))
	}
	return sent, nil
}

func order(id int64) []byte {
	pick := func(from ...string) string { return from[rand.IntN(len(from))] }
	total := fmt.Sprintf("%d.%02d", 5+rand.IntN(400), rand.IntN(100))
	if id%badOneIn == firstBad {
		total = `"to be agreed"`
	}
	return fmt.Appendf(nil,
		`{"order_id":%d,"placed_at":%q,"status":%q,"total":%s,"customer":{"id":%d,"country":%q},"items":[{"sku":%q,"quantity":%d}]}`,
		id, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), pick("placed", "paid", "shipped"), total,
		1+rand.IntN(5000), pick("BR", "DE", "IN", "JP", "KE", "US"), pick("kettle", "lamp", "rug", "stool"), 1+rand.IntN(4))
}

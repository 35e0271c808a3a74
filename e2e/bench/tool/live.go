package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// sendSteadily sends narrow events at a steady rate, in bursts that share a Kafka
// timestamp. It prints each burst's, in milliseconds. SIGTERM ends it after a whole burst.
func sendSteadily(broker, topic string, partitions, count, rate, burst int) error {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(broker),
		kgo.DefaultProduceTopic(topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.Lz4Compression()),
		kgo.ProducerLinger(2*time.Millisecond), // for one burst
	)
	if err != nil {
		return err
	}
	defer client.Close()
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	go func() {
		defer w.Close()
		check(generate("narrow", count, fmt.Sprint("/dev/fd/", w.Fd())))
	}()

	ctx := context.Background()
	ended, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	sent := kgo.AbortingFirstErrPromise(client)
	lines := bufio.NewScanner(bufio.NewReaderSize(r, 1<<16))
	began, stamp := time.Now(), time.Time{}
	for i := 0; lines.Scan(); i++ {
		if i%burst == 0 {
			if ended.Err() != nil {
				break
			}
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(rate))))
			stamp = time.Now()
			fmt.Println(stamp.UnixMilli())
		}
		client.Produce(ctx, &kgo.Record{Value: bytes.Clone(lines.Bytes()), Partition: int32(i % partitions), Timestamp: stamp}, sent.Promise())
	}
	return errors.Join(lines.Err(), client.Flush(ctx), sent.Err())
}

// brake stands before the store of a SQL catalog. From SIGUSR1 on it delays the
// metadata file that each commit writes, and prints a line for each.
func brake(listen string, target *url.URL, delay time.Duration) error {
	on, stop := signal.NotifyContext(context.Background(), syscall.SIGUSR1)
	defer stop()
	forward := forwardTo(target)
	return http.ListenAndServe(listen, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if on.Err() != nil && r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".metadata.json") {
			fmt.Println("delayed")
			time.Sleep(delay)
		}
		forward.ServeHTTP(w, r)
	}))
}

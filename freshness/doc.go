// Package freshness tracks a table's event-time watermark, and chooses the checkpoint interval
// that meets a freshness target. It takes plain values, and talks to neither Kafka nor a catalog.
package freshness

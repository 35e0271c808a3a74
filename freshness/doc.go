// Package freshness measures how far a table trails its topics, in arrival time
// and in event time, paces checkpoints to meet a target, and explains a miss.
// It is fed plain values, and reaches neither Kafka nor a catalog.
package freshness

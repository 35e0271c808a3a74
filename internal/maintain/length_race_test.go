//go:build race

package maintain

// The test has one goroutine, so the race detector would only make it slow.
const levelOffCommits = 200

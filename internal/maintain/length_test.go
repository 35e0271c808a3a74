//go:build !race

package maintain

const levelOffCommits = 5000

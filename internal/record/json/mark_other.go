//go:build !amd64

package json

func mark(marks, text []byte) { markWords(marks, text) }

// Command registry serves franz-go's in-memory Schema Registry, for the interop
// tests and the benchmark.
//
//	registry LISTEN AUTHORIZATION
package main

import (
	"log"
	"net/http"
	"os"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: registry LISTEN AUTHORIZATION")
	}
	registry := srfake.NewRegistry(srfake.WithAuth(os.Args[2]), srfake.WithGlobalCompat(sr.CompatNone))
	log.Fatal(http.ListenAndServe(os.Args[1], registry.Handler()))
}

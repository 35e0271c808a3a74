package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/iceberg/stored"
)

// `make release` and `make install` set these. Other builds have what Go recorded.
var version, commit string

type build struct {
	Version  string        `json:"version"`
	Commit   string        `json:"commit"`
	Go       string        `json:"go"`
	Platform string        `json:"platform"`
	Forms    []stored.Form `json:"stored_forms"`
}

// describeBuild takes a nil info for a binary that has none.
func describeBuild(version, commit string, info *debug.BuildInfo) build {
	if info != nil {
		version = cmp.Or(version, strings.Trim(info.Main.Version, "()"))
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				commit = cmp.Or(commit, s.Value)
			}
		}
	}
	return build{
		cmp.Or(version, "devel"), cmp.Or(commit, "unknown"), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, stored.Forms(),
	}
}

func (b build) String() string {
	var forms []string
	for _, f := range b.Forms {
		forms = append(forms, fmt.Sprint(f.Name, " ", f.Version))
	}
	return fmt.Sprintf("ingest %s\ncommit %s\nbuilt with %s for %s\nreads stored forms up to %s\n",
		b.Version, b.Commit, b.Go, b.Platform, strings.Join(forms, ", "))
}

// addVersion adds the command and the flag.
func (a *app) addVersion(root *cobra.Command) {
	info, _ := debug.ReadBuildInfo()
	b := describeBuild(version, commit, info)
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the versions of the stored forms that it reads",
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprint(a.text(), b)
			return cmp.Or(err, a.finish(b, true))
		},
	}
	root.AddCommand(a.withJSONFlag(cmd))
	root.Version = b.String()
	root.SetVersionTemplate("{{.Version}}")
}

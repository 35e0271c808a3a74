package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var noticeName = regexp.MustCompile(
	`(?i)^([\w-]*[_-])?(licen[cs]es?|copying|notices?|patents)([_-][\w-]*)?(\.(md|txt|rst|mit|bsd|apache))?$`,
)

// linked is a package, as `go list` describes it.
type linked struct {
	Dir    string
	Module *struct { // nil in the standard library
		Path, Version, Dir string
		Main               bool
	}
}

// notices returns the licences and notices of the code that is linked for a platform.
func notices(goos, goarch string) ([]byte, error) {
	list := exec.Command("go", "list", "-tags", "disable_grpc_modules", "-deps", "-json=Dir,Module", "./cmd/"+program)
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch), os.Stderr
	out, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	var packages []linked
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p linked
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		packages = append(packages, p)
	}
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("go env: %w", err)
	}
	return gather(packages, strings.TrimSpace(string(goroot)))
}

// gather collects the licence files of the packages. It looks in each directory from a package's up to its module's
// root, since code that a module has copied from elsewhere keeps its licence beside it.
func gather(packages []linked, goroot string) ([]byte, error) {
	paths := map[string]string{} // by title
	for _, p := range packages {
		owner, root := "Go", goroot
		if m := p.Module; m != nil && m.Main {
			continue
		} else if m != nil {
			owner, root = m.Path+" "+m.Version, m.Dir
		}
		found := false
		for dir := p.Dir; root != "" && strings.HasPrefix(dir, root); dir = filepath.Dir(dir) {
			entries, err := os.ReadDir(dir)
			if err != nil {
				return nil, err
			}
			for _, entry := range entries {
				if path := filepath.Join(dir, entry.Name()); !entry.IsDir() && noticeName.MatchString(entry.Name()) {
					paths[owner+": "+filepath.ToSlash(path[len(root)+1:])], found = path, true
				}
			}
		}
		if !found {
			return nil, fmt.Errorf("%s has no licence file in or above %s, so it cannot be shipped", owner, p.Dir)
		}
	}
	text := []byte("ingest is linked with the following software. The source of each Go module is available under its path and version.\n")
	for _, title := range slices.Sorted(maps.Keys(paths)) {
		notice, err := os.ReadFile(paths[title])
		if err != nil {
			return nil, err
		}
		text = fmt.Appendf(text, "\n======== %s\n\n%s\n", title, bytes.TrimRight(notice, "\r\n"))
	}
	return text, nil
}

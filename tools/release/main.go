// Command release packs the binaries that `make release` has built, and writes
// their checksums. It runs in the root of the source tree:
//
//	release DIST VERSION OS/ARCH...
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const program = "ingest"

// shipped are the files and directories that each archive takes from the source tree.
var shipped = []string{"LICENSE", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "configs", "docs"}

func main() {
	if err := release(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func release(args []string) error {
	if len(args) < 3 {
		return errors.New("expected DIST VERSION OS/ARCH")
	}
	dist, version := args[0], args[1]
	files, err := readAll(os.DirFS("."), shipped)
	if err != nil {
		return err
	}
	if err := addCompletions(files); err != nil {
		return err
	}
	var sums []byte
	for _, platform := range args[2:] {
		goos, goarch, _ := strings.Cut(platform, "/")
		if files[program], err = os.ReadFile(filepath.Join(dist, platform, program)); err != nil {
			return err
		}
		if files["THIRD_PARTY_NOTICES"], err = notices(goos, goarch); err != nil {
			return err
		}
		name := strings.Join([]string{program, strings.ReplaceAll(version, "/", "-"), goos, goarch}, "_")
		archive, err := pack(name, files)
		if err != nil {
			return err
		}
		path := filepath.Join(dist, name+".tar.gz")
		if err := os.WriteFile(path, archive, 0o666); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), filepath.Base(path))
		fmt.Println(path)
	}
	return os.WriteFile(filepath.Join(dist, "SHA256SUMS"), sums, 0o666)
}

// readAll reads all files under roots, except hidden ones, such as editors and file managers leave behind.
func readAll(tree fs.FS, roots []string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, root := range roots {
		err := fs.WalkDir(tree, root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !strings.Contains(path, "/.") {
				files[path], err = fs.ReadFile(tree, path)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// addCompletions generates the shell completion scripts. It need not run the binary, which may be for another
// platform: the scripts know only the program's name, and ask the program for the rest.
func addCompletions(files map[string][]byte) error {
	cmd := &cobra.Command{Use: program}
	var bash, zsh, fish bytes.Buffer
	err := errors.Join(cmd.GenBashCompletionV2(&bash, true), cmd.GenZshCompletion(&zsh), cmd.GenFishCompletion(&fish, true))
	files["completions/ingest.bash"] = bash.Bytes()
	files["completions/_ingest"] = zsh.Bytes()
	files["completions/ingest.fish"] = fish.Bytes()
	return err
}

// pack returns a tar.gz with the files under dir. It holds no time, owner or
// mode from this machine, so the same files give the same bytes anywhere.
func pack(dir string, files map[string][]byte) ([]byte, error) {
	var out bytes.Buffer
	compressed := gzip.NewWriter(&out)
	w := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := tar.Header{
			Name: dir + "/" + name, Size: int64(len(files[name])), Mode: 0o644, ModTime: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC),
		}
		if name == program {
			header.Mode = 0o755
		}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(w.Close(), compressed.Close())
	return out.Bytes(), err
}

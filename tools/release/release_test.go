package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestArchivesDependOnlyOnContents(t *testing.T) {
	archive := func(mode fs.FileMode, modified time.Time, names ...string) []byte {
		tree := fstest.MapFS{}
		for _, name := range append(names, "docs/a", "docs/b", "docs/c", "docs/d/e") {
			tree[name] = &fstest.MapFile{Data: []byte(name), Mode: mode, ModTime: modified}
		}
		files, err := readAll(tree, []string{"docs"})
		require.NoError(t, err)
		packed, err := pack("ingest_v1", files)
		require.NoError(t, err)
		return packed
	}
	first := archive(0o644, time.Unix(1, 0))
	require.Equal(t, first, archive(0o700, time.Now(), "docs/.DS_Store"))
	require.NotEqual(t, first, archive(0o644, time.Unix(1, 0), "docs/f"))
}

func TestNoticesComeFromLinkedDirectories(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"a/LICENSE": {Data: []byte("own")}, "a/NOTICE.txt": {Data: []byte("notice")}, "a/license.go": {Data: []byte("code")},
		"a/used/COPYING": {Data: []byte("borrowed")}, "a/unused/LICENSE": {Data: []byte("unlinked")},
		"LICENSE": {}, "b/b.go": {},
	}))
	of := func(module, sub string) ([]byte, error) {
		var p linked
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{"Dir":%q,"Module":{"Path":%q,"Version":"v1","Dir":%q}}`, dir+"/"+module+sub, module, dir+"/"+module), &p))
		return gather([]linked{p}, "")
	}
	text, err := of("a", "/used")
	require.NoError(t, err)
	require.Regexp(t, `^.*\n\n=+ a v1: LICENSE\n\nown\n\n=+ a v1: NOTICE.txt\n\nnotice\n\n=+ a v1: used/COPYING\n\nborrowed\n$`, string(text))
	_, err = of("b", "")
	require.ErrorContains(t, err, "b v1 has no licence file")
}

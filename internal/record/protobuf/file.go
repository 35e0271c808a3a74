// Package protobuf reads Protobuf messages under a schema known only at run time.
//
// A record is read in one pass that appends as it goes. But the wire format lets
// a field stand any number of times, and a column cannot take a value back. So
// at anything unusual the record is read again, with two passes over each
// message: one to find its fields, one to report them. Only that rejects a record.
package protobuf

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/ast"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/protoutil"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"ingest/internal/record/decode"
)

// File is a compiled schema with its imports. It is safe for concurrent use.
type File struct {
	root     protoreflect.FileDescriptor
	messages []protoreflect.MessageDescriptor // of all files, at all depths

	mu      sync.Mutex // guards planner
	planner planner
}

// Compile reads a schema from a registry. imports has the text of each file
// that it needs, by name. A text is .proto source or a descriptor in base64.
func Compile(text string, imports map[string]string) (*File, error) {
	root := "(schema)"
	for imports[root] != "" {
		root = "_" + root
	}
	return link([]string{root}, func(name string) (protocompile.SearchResult, error) {
		source, ok := imports[name]
		if name == root {
			source = text
		} else if !ok {
			return protocompile.SearchResult{}, fmt.Errorf("the import %q is not among the schema's references", name)
		}
		var file descriptorpb.FileDescriptorProto
		if b, err := base64.StdEncoding.DecodeString(source); err == nil && proto.Unmarshal(b, &file) == nil {
			file.Name = &name
			return protocompile.SearchResult{Proto: &file}, nil
		}
		return protocompile.SearchResult{Source: strings.NewReader(source)}, nil
	})
}

// Load reads a .proto file or a descriptor set, and gives the message of that
// name, or the first. Imports are looked for in the file's directory and those above it.
func Load(path, message string) (decode.Writer, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var f *File
	var set descriptorpb.FileDescriptorSet
	if filepath.Ext(path) != ".proto" && proto.Unmarshal(content, &set) == nil && len(set.File) > 0 {
		f, err = linkSet(&set)
	} else {
		f, err = link([]string{filepath.Base(path)}, filesAbove(filepath.Dir(path)))
	}
	if err != nil {
		return nil, err
	}
	if message == "" {
		return f.Message(nil)
	}
	return f.named(message)
}

func filesAbove(start string) protocompile.ResolverFunc {
	return func(name string) (protocompile.SearchResult, error) {
		for dir := start; ; dir = filepath.Dir(dir) {
			content, err := os.ReadFile(filepath.Join(dir, name))
			if !errors.Is(err, fs.ErrNotExist) {
				return protocompile.SearchResult{Source: strings.NewReader(string(content))}, err
			}
			if dir == filepath.Dir(dir) {
				return protocompile.SearchResult{}, fmt.Errorf("the import %q is neither in %s nor in a directory above it", name, start)
			}
		}
	}
}

func linkSet(set *descriptorpb.FileDescriptorSet) (*File, error) {
	var names []string
	byName := map[string]*descriptorpb.FileDescriptorProto{}
	for _, file := range set.File {
		names, byName[file.GetName()] = append(names, file.GetName()), file
	}
	return link(names, func(name string) (protocompile.SearchResult, error) {
		if byName[name] == nil {
			return protocompile.SearchResult{}, fmt.Errorf("the descriptor set lacks %q; make it with --include_imports", name)
		}
		return protocompile.SearchResult{Proto: byName[name]}, nil
	})
}

// link compiles the named files, of which the last is the root.
func link(names []string, find protocompile.ResolverFunc) (*File, error) {
	files, err := compileFiles(names, find)
	if err != nil {
		return nil, err
	}
	f := &File{root: files[len(files)-1], planner: planner{
		plans:      map[protoreflect.FullName]*message{},
		extensions: map[protoreflect.FullName][]protoreflect.FieldDescriptor{},
	}}
	seen := map[string]bool{}
	for _, file := range files {
		f.indexFile(file, seen)
	}
	return f, nil
}

func (f *File) indexFile(file protoreflect.FileDescriptor, seen map[string]bool) {
	if seen[file.Path()] {
		return
	}
	seen[file.Path()] = true
	f.index(file.Messages(), file.Extensions())
	for i := range file.Imports().Len() {
		f.indexFile(file.Imports().Get(i), seen)
	}
}

func (f *File) index(messages protoreflect.MessageDescriptors, extensions protoreflect.ExtensionDescriptors) {
	for i := range extensions.Len() {
		extended := extensions.Get(i).ContainingMessage().FullName()
		f.planner.extensions[extended] = append(f.planner.extensions[extended], extensions.Get(i))
	}
	for i := range messages.Len() {
		if m := messages.Get(i); !m.IsMapEntry() {
			f.messages = append(f.messages, m)
			f.index(m.Messages(), m.Extensions())
		}
	}
}

// Message returns the message at a path of indexes, as in a registry's framing:
// [1, 0] is the first one inside the file's second. No indexes mean [0].
func (f *File) Message(indexes []int) (decode.Writer, error) {
	if len(indexes) == 0 {
		indexes = []int{0}
	}
	var found protoreflect.MessageDescriptor
	messages := f.root.Messages()
	for _, i := range indexes {
		if found = f.nth(messages, i); found == nil {
			return nil, fmt.Errorf("the schema has no message at the indexes %v", indexes[:min(len(indexes), decode.MaxDepth)])
		}
		messages = found.Messages()
	}
	return f.writer(found), nil
}

// nth returns the message at index i. Like Confluent's Java serializer and deserializer, it counts the messages
// written in the schema's text, without the entry types that maps imply. If that finds a map entry or nothing, the
// producer counted another way: nth then tries without any map entries, and last with all of them.
func (f *File) nth(messages protoreflect.MessageDescriptors, i int) protoreflect.MessageDescriptor {
	var all []protoreflect.MessageDescriptor
	for k := range messages.Len() {
		all = append(all, messages.Get(k))
	}
	written := slices.DeleteFunc(slices.Clone(all), f.isImplied)
	records := slices.DeleteFunc(slices.Clone(all), protoreflect.MessageDescriptor.IsMapEntry)
	for _, counted := range [...][]protoreflect.MessageDescriptor{written, records, all} {
		if i >= 0 && i < len(counted) && !counted[i].IsMapEntry() {
			return counted[i]
		}
	}
	return nil
}

// isImplied reports whether m, of the root file, is the entry type of a map field and is not written out in the text.
func (f *File) isImplied(m protoreflect.MessageDescriptor) bool {
	parsed, ok := f.root.(parser.Result)
	if !ok {
		return false
	}
	_, implied := parsed.MessageNode(protoutil.ProtoFromMessageDescriptor(m)).(*ast.SyntheticMapEntryNode)
	return implied
}

// named finds a message by its full name, or by a suffix of it that is unique.
func (f *File) named(name string) (decode.Writer, error) {
	name = strings.TrimPrefix(name, ".")
	var matches []string
	var match protoreflect.MessageDescriptor
	for _, m := range f.messages {
		if full := string(m.FullName()); full == name {
			return f.writer(m), nil
		} else if strings.HasSuffix(full, "."+name) {
			matches, match = append(matches, full), m
		}
	}
	if len(matches) == 1 {
		return f.writer(match), nil
	}
	if len(matches) > 1 {
		return nil, fmt.Errorf("several messages are called %q; name one of %s", name, strings.Join(matches, ", "))
	}
	for i := range min(f.root.Messages().Len(), 10) {
		matches = append(matches, string(f.root.Messages().Get(i).FullName()))
	}
	return nil, fmt.Errorf("the schema has no message %q; it has %s", name, strings.Join(matches, ", "))
}

func (f *File) writer(d protoreflect.MessageDescriptor) decode.Writer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.planner.message(d)
}

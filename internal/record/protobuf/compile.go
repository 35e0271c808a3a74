package protobuf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"github.com/bufbuild/protocompile/walk"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// compiler runs protocompile's stages itself, because its Compiler cannot be
// made to overlook an error, and registries hold schemas that protoc would refuse.
type compiler struct {
	resolver protocompile.Resolver
	symbols  linker.Symbols
	files    map[string]linker.File // nil while its imports are compiled
}

func compileFiles(names []string, find protocompile.Resolver) (files linker.Files, err error) {
	defer func() { // as protocompile's Compiler does, for descriptors that no parser has checked
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the schema cannot be compiled: %v", cause)
		}
	}()
	c := compiler{
		resolver: protocompile.WithStandardImports(protocompile.CompositeResolver{find, protocompile.ResolverFunc(builtIn)}),
		files:    map[string]linker.File{},
	}
	return c.all(names)
}

func (c *compiler) all(names []string) (files linker.Files, err error) {
	for _, name := range names {
		file, begun := c.files[name]
		if !begun {
			c.files[name] = nil
			if file, err = c.compile(name); err != nil {
				return nil, err
			}
			c.files[name] = file
		} else if file == nil {
			return nil, fmt.Errorf("the imports of %q lead back to it", name)
		}
		files = append(files, file)
	}
	return files, nil
}

func (c *compiler) compile(name string) (linker.File, error) {
	found, err := c.resolver.FindFileByPath(name)
	if err != nil {
		return nil, err
	} else if found.Desc != nil {
		return linker.NewFileRecursive(found.Desc)
	}
	parsed, err := parse(name, found)
	if err != nil {
		return nil, err
	}
	imports, err := c.imports(parsed.FileDescriptorProto())
	if err != nil {
		return nil, err
	}
	strict := reporter.NewHandler(nil)
	file, err := linker.Link(parsed, imports, &c.symbols, strict)
	if err != nil {
		return nil, err
	}
	// A written-out map_entry takes effect only here, after the linker, which would refuse it.
	if _, err := options.InterpretOptions(file, strict); err != nil {
		return nil, err
	}
	if err := leniently(func(h *reporter.Handler) error { return file.ValidateOptions(h, &c.symbols) }); err != nil {
		return nil, err
	}
	return file, walk.Descriptors(file, checkMapEntry)
}

func parse(name string, found protocompile.SearchResult) (parsed parser.Result, err error) {
	if found.Proto != nil {
		return parser.ResultWithoutAST(found.Proto), nil
	}
	tree, err := parser.Parse(name, found.Source, reporter.NewHandler(nil))
	if err != nil {
		return nil, err
	}
	err = leniently(func(h *reporter.Handler) (err error) {
		parsed, err = parser.ResultFromAST(tree, true, h)
		return err
	})
	return parsed, err
}

// harmless matches the errors that have no bearing on the wire format: a map
// written out as its entry type, and names that would collide in JSON.
var harmless = regexp.MustCompile(`map_entry option should not be set|conflicts with (\w+ JSON|camel-case) name`)

// leniently runs a stage, and gives its first error that is not harmless.
func leniently(stage func(*reporter.Handler) error) error {
	h := reporter.NewHandler(reporter.NewReporter(func(err reporter.ErrorWithPos) error {
		if harmless.MatchString(err.Error()) {
			return nil
		}
		return err
	}, nil))
	for _, err := range []error{stage(h), h.Error()} {
		if err != nil && !errors.Is(err, reporter.ErrInvalidSource) {
			return err
		}
	}
	return nil
}

func checkMapEntry(d protoreflect.Descriptor) error {
	m, ok := d.(protoreflect.MessageDescriptor)
	if !ok || !m.IsMapEntry() {
		return nil
	}
	is := func(i int) bool {
		f := m.Fields().Get(i)
		return int(f.Number()) == i+1 && f.Cardinality() != protoreflect.Repeated
	}
	if m.Fields().Len() != 2 || !is(0) || !is(1) || m.Fields().Get(0).Message() != nil {
		return fmt.Errorf("%s is a map's entry, so it needs just a scalar key = 1 and a value = 2", m.FullName())
	}
	return nil
}

var confluentOption = regexp.MustCompile(`^\.?(confluent\.(file|message|field|enum|enum_value)_meta)$`)

// imports compiles what file imports, and Confluent's options if it uses them without an import.
func (c *compiler) imports(file *descriptorpb.FileDescriptorProto) (linker.Files, error) {
	uses := false
	_ = protorange.Range(file.ProtoReflect(), func(path protopath.Values) error {
		if m, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			name, ok := m.Interface().(*descriptorpb.UninterpretedOption_NamePart)
			if ok && confluentOption.MatchString(name.GetNamePart()) {
				// Without the dot, a package such as io.confluent.shop would hide it.
				uses, *name.NamePart = true, confluentOption.ReplaceAllString(name.GetNamePart(), ".$1")
			}
		}
		return nil
	})
	imports, err := c.all(file.Dependency)
	declares := func(f linker.File) bool { return f.FindDescriptorByName("confluent.field_meta") != nil }
	if err != nil || !uses || file.GetPackage() == "confluent" || slices.ContainsFunc(imports, declares) {
		return imports, err
	}
	file.Dependency = append(file.Dependency, "confluent/meta.proto")
	return c.all(file.Dependency)
}

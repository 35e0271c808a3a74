package e2e

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var extendAPI = flag.Bool("extend-api", false, "add new exported names to testdata/api.txt")

// Exported names are a promise, so none may come by accident, and none may change or go.
func TestExportedAPI(t *testing.T) {
	const list = "testdata/api.txt"
	paths, err := filepath.Glob("../*/*.go")
	require.NoError(t, err)
	var names []string
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for _, name := range exported(file) {
			names = append(names, file.Name.Name+"."+name)
			for _, used := range file.Imports {
				if strings.HasPrefix(used.Path.Value, `"ingest/internal/`) {
					require.NotRegexp(t, `\b`+localName(used)+`\.`, name, "no other module can name an internal type")
				}
			}
		}
	}
	slices.Sort(names)

	text, err := os.ReadFile(list)
	require.NoError(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	require.Subset(t, names, promised, "a promised name has changed or gone")
	if *extendAPI {
		require.NoError(t, os.WriteFile(list, []byte(strings.Join(names, "\n")+"\n"), 0o644))
		return
	}
	require.Equal(t, promised, names, "to promise the new names: go test ./e2e -run TestExportedAPI -extend-api")
}

// localName returns the name by which a file refers to one of our packages.
func localName(spec *ast.ImportSpec) string {
	if spec.Name != nil {
		return spec.Name.Name
	}
	return filepath.Base(strings.Trim(spec.Path.Value, `"`))
}

// exported returns a line for each exported name, field and method.
func exported(file *ast.File) (lines []string) {
	ast.FileExports(file)
	for _, decl := range file.Decls {
		switch d := decl.(type) {
		case *ast.FuncDecl:
			name := d.Name.Name
			if d.Recv != nil {
				name = strings.TrimPrefix(types.ExprString(d.Recv.List[0].Type), "*") + "." + name
			}
			if ast.IsExported(name) {
				lines = append(lines, name+" "+shape(d.Type))
			}
		case *ast.GenDecl:
			for _, spec := range d.Specs {
				switch s := spec.(type) {
				case *ast.ValueSpec:
					for _, name := range s.Names {
						lines = append(lines, name.Name+" "+d.Tok.String())
					}
				case *ast.TypeSpec:
					lines = append(lines, typeLines(s)...)
				}
			}
		}
	}
	return lines
}

func typeLines(s *ast.TypeSpec) []string {
	fields, isStruct := s.Type.(*ast.StructType)
	if !isStruct {
		return []string{s.Name.Name + " " + shape(s.Type)}
	}
	lines := []string{s.Name.Name + " struct"}
	for _, field := range fields.Fields.List {
		for _, name := range field.Names {
			lines = append(lines, s.Name.Name+"."+name.Name+" "+shape(field.Type))
		}
	}
	return lines
}

// shape spells a type without the names of parameters and results, which callers do not depend on.
func shape(typ ast.Expr) string {
	ast.Inspect(typ, func(node ast.Node) bool {
		if f, isFunc := node.(*ast.FuncType); isFunc {
			f.Params, f.Results = unnamed(f.Params), unnamed(f.Results)
		}
		return true
	})
	return types.ExprString(typ)
}

func unnamed(fields *ast.FieldList) *ast.FieldList {
	if fields == nil {
		return nil
	}
	out := &ast.FieldList{}
	for _, field := range fields.List {
		for range max(1, len(field.Names)) {
			out.List = append(out.List, &ast.Field{Type: field.Type})
		}
	}
	return out
}

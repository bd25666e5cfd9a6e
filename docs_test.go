package planlimit_test

import (
	"cmp"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestDocs holds the docs to the code: each Go block is a run of lines from a
// file that is compiled, and each link within the repository leads somewhere.
func TestDocs(t *testing.T) {
	indentation := regexp.MustCompile(`(?m)^[ \t]+`)
	var code strings.Builder
	pages := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if kind := filepath.Ext(path); err == nil && (kind == ".go" || kind == ".md") {
			var text []byte
			if text, err = os.ReadFile(path); kind == ".go" {
				code.Write(indentation.ReplaceAll(text, nil))
			} else {
				pages[path] = string(text)
			}
		}
		return err
	}))
	require.Contains(t, pages, "README.md")

	goBlock, localLink := regexp.MustCompile("(?s)```go\n(.*?)```"), regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	for path, page := range pages {
		for _, block := range goBlock.FindAllStringSubmatch(page, -1) {
			quoted := strings.Contains(code.String(), "\n"+indentation.ReplaceAllString(block[1], ""))
			assert.True(t, quoted, "%s has a block that no Go file has:\n%s", path, block[1])
		}
		for _, link := range localLink.FindAllStringSubmatch(goBlock.ReplaceAllString(page, ""), -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path)))
			_, err := os.Stat(target)
			assert.NoError(t, err, path)
			if link[2] != "" {
				heading := regexp.MustCompile("(?mi)^#+ " + strings.ReplaceAll(link[2], "-", "[ -]") + "$")
				assert.True(t, heading.MatchString(pages[target]), "%s links to %s#%s, which is no heading", path, target, link[2])
			}
		}
	}
}

// TestExamplesCanBePasted checks that no Example of any package needs another file.
// Documentation shows only an Example's body, unless it is the one Example in its
// file, so only such a file may declare anything else.
func TestExamplesCanBePasted(t *testing.T) {
	checked := 0
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return err
		}
		examples := doc.Examples(file)
		if len(examples) == 0 {
			return nil
		}
		checked++
		assert.Empty(t, foreignNames(file), "%s uses names from another file", path)
		if _, whole := examples[0].Code.(*ast.File); !whole {
			others := slices.DeleteFunc(file.Decls, func(d ast.Decl) bool {
				general, ok := d.(*ast.GenDecl)
				return ok && general.Tok == token.IMPORT
			})
			assert.Equal(t, len(examples), len(others), "%s declares more than Examples", path)
		}
		return nil
	}))
	assert.NotZero(t, checked)
}

// foreignNames returns the names that file uses, and neither declares nor imports.
func foreignNames(file *ast.File) (names []string) {
	imported := map[string]bool{}
	packageName := regexp.MustCompile(`(\w+)(?:/v\d+)?"$`)
	for _, spec := range file.Imports {
		if spec.Name != nil {
			imported[spec.Name.Name] = true
		} else if m := packageName.FindStringSubmatch(spec.Path.Value); m != nil {
			imported[m[1]] = true
		}
	}
	for _, id := range file.Unresolved {
		if !imported[id.Name] && !doc.IsPredeclared(id.Name) {
			names = append(names, id.Name)
		}
	}
	return names
}

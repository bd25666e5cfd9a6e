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

// TestExamplesCanBePasted checks that no Example needs another file or, as go doc
// shows only its body, anything else in its own.
func TestExamplesCanBePasted(t *testing.T) {
	paths, err := filepath.Glob("example*_test.go")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		require.NoError(t, err)
		examples := doc.Examples(file)
		for _, example := range examples {
			assert.NotNil(t, example.Play, "%s: Example%s uses a name from another file", path, example.Name)
		}
		others := slices.DeleteFunc(file.Decls, func(d ast.Decl) bool {
			general, ok := d.(*ast.GenDecl)
			return ok && general.Tok == token.IMPORT
		})
		assert.Len(t, others, len(examples), "%s declares more than Examples", path)
	}
}

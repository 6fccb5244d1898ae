package compat

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A test may add lines to a recipe, such as a base URL, but must have all of its own.
func TestRecipesAreTheTestedOnes(t *testing.T) {
	doc, err := os.ReadFile("../docs/sdks.md")
	require.NoError(t, err)
	hooks, err := os.ReadFile("../docs/credentials.md")
	require.NoError(t, err)
	doc = append(doc, hooks...)
	files, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	var sources []byte
	for _, name := range files {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		sources = append(sources, source...)
	}

	recipes := regexp.MustCompile("(?s)```go\\s(.*?)```").FindAllSubmatch(doc, -1)
	require.NotEmpty(t, recipes)
	for _, recipe := range recipes {
		var lines []string
		for line := range strings.Lines(string(recipe[1])) {
			lines = append(lines, regexp.QuoteMeta(strings.TrimSpace(line)))
		}
		inOrder := regexp.MustCompile(strings.Join(lines, `\s*(?:.*\n){0,6}\s*`))
		assert.True(t, inOrder.Match(sources), "no test has this recipe:\n%s", recipe[1])
	}
}

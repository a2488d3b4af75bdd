package adoption

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/actorlock/actorlock"

// The docs' snippets are whole declarations that leave out their imports.
var importable = []string{
	"context", "errors", "fmt", "log", "log/slog", "testing", "time",
	"github.com/alicebob/miniredis/v2",
	"github.com/asynkron/protoactor-go/actor",
	"github.com/redis/go-redis/v9",
	"go.opentelemetry.io/otel",
	module + "/actor/locking",
	module + "/actor/singleton",
	module + "/lockactor",
	module + "/lockactor/locktest",
}

var (
	goSnippet   = regexp.MustCompile("(?s)```go\n(.*?)```")
	localLink   = regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	comment     = regexp.MustCompile(`//.*`)
	version     = regexp.MustCompile(`/v\d+$`)
)

func TestSnippetsCompileAndTheirTestsPassInAnotherModule(t *testing.T) {
	root, dir := checkout(t), t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		write(t, filepath.Join(dir, name), read(t, filepath.Join(root, name)))
	}
	goCommand(t, dir, "mod", "edit", "-module", "user", "-require", module+"@v0.0.0", "-replace", module+"="+root)

	test := []string{"test", "-v"} // of only the pages that have tests, since linking is slow
	for _, page := range pages(t) {
		code := ""
		for _, match := range goSnippet.FindAllStringSubmatch(read(t, page), -1) {
			code += match[1] + "\n"
		}
		if code != "" {
			name := strings.ToLower(strings.TrimSuffix(filepath.Base(page), ".md"))
			write(t, filepath.Join(dir, name, "page_test.go"), "package page\n"+importsOf(code)+code)
			if strings.Contains(code, "func Test") {
				test = append(test, "./"+name)
			}
		}
	}
	goCommand(t, dir, "vet", "./...")
	if output := goCommand(t, dir, test...); !strings.Contains(output, "--- PASS") {
		t.Fatalf("no snippet ran:\n%s", output)
	}
}

func TestLinksLeadToFilesAndHeadings(t *testing.T) {
	for _, page := range pages(t) {
		for _, link := range localLink.FindAllStringSubmatch(goSnippet.ReplaceAllString(read(t, page), ""), -1) {
			target, anchor := filepath.Join(filepath.Dir(page), link[1]), link[2]
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchorsOf(read(t, target)), anchor) {
				t.Errorf("%s: %s has no heading %s", page, link[1], anchor)
			}
		}
	}
}

func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(strings.ToLower(page), -1) {
		anchors = append(anchors, "#"+strings.ReplaceAll(punctuation.ReplaceAllString(match[1], ""), " ", "-"))
	}
	return anchors
}

func TestImportingTheLibraryBringsNoTestTools(t *testing.T) {
	packages := goCommand(t, checkout(t), "list", "-deps", "./lockactor", "./actor/...")
	if !strings.Contains(packages, "go-redis") {
		t.Fatalf("this is no list of dependencies:\n%s", packages)
	}
	for _, unwanted := range []string{"miniredis", "gopher-lua", "redistest", "goleak", "rapid", "porcupine", "redsync", "redislock", "rueidis", "\ntesting\n"} {
		if strings.Contains(packages, unwanted) {
			t.Errorf("users would compile %q", unwanted)
		}
	}
}

func importsOf(code string) (imports string) {
	code = comment.ReplaceAllString(code, "")
	for _, importPath := range importable {
		name := strings.TrimPrefix(path.Base(version.ReplaceAllString(importPath, "")), "go-")
		if regexp.MustCompile(`\b` + name + `\.[A-Z]`).MatchString(code) {
			imports += fmt.Sprintf("import %q\n", importPath)
		}
	}
	return imports
}

func checkout(t *testing.T) string {
	root, err := filepath.Abs("../../..")
	must(t, err)
	return root
}

func pages(t *testing.T) []string {
	docs, err := filepath.Glob(filepath.Join(checkout(t), "docs", "*.md"))
	must(t, err)
	return append(docs, filepath.Join(checkout(t), "README.md"), filepath.Join(checkout(t), "CHANGELOG.md"))
}

func goCommand(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(name)
	must(t, err)
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func write(t *testing.T, name, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(content), 0o644))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Package install builds the quickstart program and the CLI as a user would, in
// an empty folder outside the repository, and runs them. It compiles everything
// afresh, so it has a make target of its own.
package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/surehop/surehop/integration/internal/example"
	"github.com/surehop/surehop/integration/rig"
)

const modulePath = "github.com/surehop/surehop"

// coreModules is all that a program may compile if it uses only the client,
// topology, publisher and consumer.
var coreModules = []string{
	"github.com/cenkalti/backoff/v4",
	"github.com/rabbitmq/amqp091-go",
	modulePath,
	"go.uber.org/multierr",
	"go.uber.org/zap",
	"golang.org/x/sync",
}

func TestMain(m *testing.M) { rig.Main(m) }

// shell runs commands in a folder, with additions to the environment.
type shell struct {
	dir string
	env []string
}

func (s shell) with(env ...string) shell { return shell{s.dir, slices.Concat(s.env, env)} }

func (s shell) in(dir string) shell { return shell{dir, s.env} }

func (s shell) run(t *testing.T, name string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	cmd.Env = append(cmd.Environ(), s.env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func TestInstall(t *testing.T) {
	var sh shell
	clone := snapshot(t)
	// The made-up versions must stay out of the real module cache, which serves the
	// dependencies instead.
	proxies := "file://" + sh.run(t, "go", "env", "GOMODCACHE") + "/cache/download," + sh.run(t, "go", "env", "GOPROXY")
	sh = sh.with("GOMODCACHE="+t.TempDir(), "GOPROXY="+proxies, "GOFLAGS=-modcacherw -trimpath", "GOWORK=off", "GIT_ALLOW_PROTOCOL=file")

	t.Run("git URL", func(t *testing.T) {
		const version = "v0.0.1"
		sh.in(clone).run(t, "git", "update-ref", "refs/tags/"+version, "HEAD")
		installVersion(t, version, sh.with("GOPRIVATE=github.com/surehop", "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=url.file://"+clone+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+modulePath))
	})
	t.Run("module zip", func(t *testing.T) {
		const version = "v0.0.2"
		installVersion(t, version, sh.with("GONOSUMDB=github.com/surehop", "GOPROXY=file://"+fileProxy(t, clone, version)+","+proxies))
	})
	t.Run("clone", func(t *testing.T) { // the README's steps
		checkProgram(t, sh, clone, "mod", "edit", "-replace", modulePath+"="+clone)
		checkCLI(t, sh, "-C", clone, "./cmd/surehop")
	})
}

func installVersion(t *testing.T, version string, sh shell) {
	t.Helper()
	root, err := example.Root(t.Context())
	rig.Must(t, err)
	checkProgram(t, sh, root, "get", modulePath+"@"+version)
	if got := checkCLI(t, sh, modulePath+"/cmd/surehop@"+version); !strings.Contains(got, version) {
		t.Errorf("surehop --version says %q, want %s", got, version)
	}
}

// snapshot commits the working tree to a new repository, and returns a clone of that.
func snapshot(t *testing.T) string {
	t.Helper()
	root, err := example.Root(t.Context())
	rig.Must(t, err)
	origin, clone := t.TempDir(), t.TempDir()
	git := shell{root, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}}
	git.run(t, "git", "init", "--bare", origin)
	tree := git.with("GIT_DIR="+origin, "GIT_WORK_TREE="+root)
	tree.run(t, "git", "add", "--all")
	tree.run(t, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=Snapshot")
	git.run(t, "git", "clone", origin, clone)
	return clone
}

// fileProxy returns a folder that serves clone as a version of the module.
func fileProxy(t *testing.T, clone, version string) string {
	t.Helper()
	proxy := t.TempDir()
	dir := filepath.Join(proxy, modulePath, "@v")
	rig.Must(t, os.MkdirAll(dir, 0o755))
	var archive strings.Builder
	rig.Must(t, zip.CreateFromDir(&archive, module.Version{Path: modulePath, Version: version}, clone))
	goMod, err := os.ReadFile(filepath.Join(clone, "go.mod"))
	rig.Must(t, err)
	for name, content := range map[string]string{
		"list":            version + "\n",
		version + ".info": fmt.Sprintf(`{"Version": %q}`, version),
		version + ".mod":  string(goMod),
		version + ".zip":  archive.String(),
	} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return proxy
}

// checkProgram builds root's quickstart in a new module, to which the go command
// with the arguments in obtain adds the SDK.
func checkProgram(t *testing.T, sh shell, root string, obtain ...string) {
	t.Helper()
	sh = sh.in(t.TempDir())
	rig.Must(t, os.CopyFS(sh.dir, os.DirFS(filepath.Join(root, "examples", "quickstart"))))
	sh.run(t, "go", "mod", "init", "hello")
	sh.run(t, "go", obtain...)
	sh.run(t, "go", "mod", "tidy")
	sh.run(t, "go", "build")

	compiled := strings.Fields(sh.run(t, "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}"))
	slices.Sort(compiled)
	if compiled = slices.Compact(compiled); !slices.Equal(compiled, coreModules) {
		t.Errorf("a program that uses only the core compiles\n%q, want\n%q", compiled, coreModules)
	}
	if got := sh.with("AMQP_URL="+rig.NewVhost(t).URL).run(t, "./hello"); got != `received "hello"` {
		t.Errorf("the program printed %q", got)
	}
}

// checkCLI installs the CLI, publishes with it, and returns what --version says.
func checkCLI(t *testing.T, sh shell, what ...string) string {
	t.Helper()
	bin, v := t.TempDir(), rig.NewVhost(t)
	cli := filepath.Join(bin, "surehop")
	sh.in(bin).with("GOBIN="+bin).run(t, "go", append([]string{"install"}, what...)...)

	_, err := v.Channel(t).QueueDeclare("inbox", true, false, false, false, nil)
	rig.Must(t, err)
	sh.with("AMQP_URL="+v.URL).run(t, cli, "publish", "--key", "inbox", "hello")
	if got := v.Drain(t, "inbox"); len(got) != 1 || string(got[0].Body) != "hello" {
		t.Errorf("surehop publish delivered %v", got)
	}
	return sh.run(t, cli, "--version")
}

package hookchain

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

func TestOnlyHooksThatAreCalledAlikeAreJoined(t *testing.T) {
	for name, change := range map[string]func(*cdi.Hook){
		"alike":       nil,
		"program":     func(hook *cdi.Hook) { hook.Path = "/other" },
		"stage":       func(hook *cdi.Hook) { hook.HookName = "createRuntime" },
		"environment": func(hook *cdi.Hook) { hook.Env = []string{"A=b"} },
		"timeout":     func(hook *cdi.Hook) { hook.Timeout = new(1) },
	} {
		var hooks []*cdi.Hook
		var given, run [][]string
		for _, line := range []string{"hook one --link a::b", "hook two", "hook three --folder /a;b", "hook four"} {
			hooks = append(hooks, &cdi.Hook{HookName: "createContainer", Path: "/hook", Args: strings.Fields(line)})
			given = append(given, strings.Fields(line))
		}
		want := 1
		if change != nil {
			change(hooks[2])
			want = 3
		}
		joined := Join(hooks, "/hook")
		for _, hook := range joined {
			run = append(run, Split(hook.Args)...)
		}
		if diff := cmp.Diff(given, run) + cmp.Diff(given[0], hooks[0].Args); len(joined) != want || diff != "" {
			t.Errorf("%s: %d hooks, not %d\n%s", name, len(joined), want, diff)
		}
	}
}

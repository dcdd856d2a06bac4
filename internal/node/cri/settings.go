package cri

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/localgrpc"
)

// Settings has a digest of each of a runtime's live settings, by its dotted name. The values may be passwords.
type Settings map[string]string

// AskSettings asks a runtime that is ready to run pods, and fails for any other.
func AskSettings(ctx context.Context, root host.Root, socket string) (*Runtime, Settings, error) {
	settings, made := Settings{}, socketMade(root, socket)
	runtime, err := localgrpc.Call(ctx, root, socket, func(ctx context.Context, conn *grpc.ClientConn) (*Runtime, error) {
		version, status, err := askStatus(ctx, runtimeapi.NewRuntimeServiceClient(conn))
		if err != nil {
			return nil, err
		}
		for _, condition := range status.GetStatus().GetConditions() {
			if condition.GetType() == runtimeapi.RuntimeReady && !condition.GetStatus() {
				return nil, fmt.Errorf("it is not ready: %s", condition.GetMessage())
			}
		}
		var config any
		if err := json.Unmarshal([]byte(status.GetInfo()["config"]), &config); err != nil {
			return nil, fmt.Errorf("its settings cannot be read: %w", err)
		}
		settings.add("", config)
		runtime := interpret(root, version, status)
		runtime.Socket, runtime.socketMade = socket, made
		return runtime, nil
	})
	return runtime, settings, err
}

// add leaves out blank values, which a runtime lists or not by how its file is written.
func (s Settings) add(name string, value any) {
	if table, isTable := value.(map[string]any); isTable {
		for key, value := range table {
			s.add(strings.TrimPrefix(name+"."+key, "."), value)
		}
	} else if spelled := fmt.Sprint(value); !slices.Contains([]string{"", "0", "false", "[]", "<nil>"}, spelled) {
		s[name] = fmt.Sprintf("%.8x", sha256.Sum256([]byte(spelled)))
	}
}

// Differences names the settings that are not the same in both, other than CDI's switch, the default handler and these handlers.
func (s Settings) Differences(other Settings, handlers []string) []string {
	both := maps.Clone(s)
	maps.Copy(both, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(name string) bool {
		return s[name] == other[name] || name == "enableCDI" || name == "containerd.defaultRuntimeName" ||
			slices.ContainsFunc(handlers, func(handler string) bool { return strings.HasPrefix(name, "containerd.runtimes."+handler+".") })
	})
}

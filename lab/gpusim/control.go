package gpusim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
)

type controlRequest struct {
	Words []string
	// BuiltDir holds the version that a driver command installs. The client
	// builds it, since the supervisor may have neither a network nor a PATH.
	BuiltDir string
}

type controlReply struct {
	Error  string
	Status Status
}

// Control runs the words after `lab gpu NODE` against a running node and writes
// any output to out. It works from any network namespace.
func Control(ctx context.Context, stateDir string, words []string, out io.Writer) error {
	cmd, err := parseCommand(words)
	if err != nil {
		return err
	}
	n, err := loadNode(stateDir)
	if err != nil {
		return err
	}
	request := controlRequest{Words: words}
	if cmd, ok := cmd.(driverCommand); ok {
		if request.BuiltDir, err = buildDriver(ctx, n.Config.Artifacts.CacheDir, cmd.version); err != nil {
			return err
		}
	}
	reply, err := send(ctx, n, request)
	if err != nil {
		return fmt.Errorf("the simulated driver of %s does not answer (is the node running?): %w", n.Config.Name, err)
	}
	if reply.Error != "" {
		return errors.New(reply.Error)
	}
	if _, ok := cmd.(statusCommand); !ok {
		return nil
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(reply.Status)
}

func send(ctx context.Context, n node, request controlRequest) (controlReply, error) {
	conn, err := withSocketPath(n, func(path string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	})
	if err != nil {
		return controlReply{}, err
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	if err := json.NewEncoder(conn).Encode(request); err != nil {
		return controlReply{}, err
	}
	var reply controlReply
	err = json.NewDecoder(conn).Decode(&reply)
	return reply, err
}

// withSocketPath names the control socket within the 108 bytes that an address
// may have, however deep the state directory lies. The name is valid during use.
func withSocketPath[T any](n node, use func(path string) (T, error)) (T, error) {
	dir, err := os.Open(n.dir)
	if err != nil {
		var none T
		return none, err
	}
	defer func() { _ = dir.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), controlSocket))
}

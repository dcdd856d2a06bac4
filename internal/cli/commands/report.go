package commands

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/supportbundle"
)

func (a *app) reportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "report [FILE]",
		Short: "Write one archive with all that a bug report needs, and no secret",
		Long: "Write one archive with all that a bug report needs: the findings, gpuwright's objects, events and logs, and the Nodes.\n" +
			"It holds names and addresses, and no secret. FILE is gpuwright-report-<time>.tar.gz by default.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.report(cmd.Context(), append(args, time.Now().Format("gpuwright-report-20060102-150405.tar.gz"))[0])
		},
	}
}

func (a *app) report(ctx context.Context, name string) error {
	defaults, err := a.proposal(&chartFlags{}, nil)
	if err != nil {
		return err
	}
	cluster, err := a.connect(ctx)
	if err != nil {
		return err
	}
	if err := cluster.CheckNamespace(ctx); err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists: name a file that does not", name)
	} else if err != nil {
		return fmt.Errorf("cannot write the report: %w", err)
	}
	index, err := supportbundle.Write(ctx, cluster, defaults, file)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(fmt.Errorf("cannot write the report: %w", err), os.Remove(name))
	}
	written := struct {
		File string `json:"file"`
		*supportbundle.Index
	}{name, index}
	return a.print(written, func(p *page) {
		p.line("Wrote %s, with %s.", name, text.Count(len(index.Files), "file"))
		for _, missing := range index.Missing {
			p.line("  Not included: %s", missing)
		}
	})
}

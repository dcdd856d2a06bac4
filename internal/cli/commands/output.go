package commands

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/text"
)

// format is the value of -o.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "text|json" }

func (f *format) Set(value string) error {
	if format(value) != formatText && format(value) != formatJSON {
		return errors.New("it must be text or json")
	}
	*f = format(value)
	return nil
}

func (a *app) addOutputFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(&a.format, "output", "o", "output format")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(formatText), string(formatJSON)}, cobra.ShellCompDirectiveNoFileComp))
}

// print writes data as JSON, or has describe word it.
func (a *app) print(data any, describe func(*page)) error {
	if a.format == formatJSON {
		return a.printJSON(data)
	}
	var p page
	describe(&p)
	_, err := io.WriteString(a.stdout, p.String())
	return err
}

func (a *app) printJSON(data any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(data)
}

func (a *app) progress(format string, args ...any) {
	var p page
	p.line(format, args...)
	_, _ = io.WriteString(a.stderr, p.String())
}

var plainWord = regexp.MustCompile(`^[\w./:=@+-]+$`)

// shellWord quotes what goes into a command for the user to paste.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

const maxCell = 2000

// page builds text for a terminal. Whatever is filled in may come from a node, so it is made harmless.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	safe := make([]any, len(args))
	for i, arg := range args {
		switch arg.(type) {
		case int, int32, int64:
			safe[i] = arg
		default:
			safe[i] = text.Line(fmt.Sprint(arg), maxCell)
		}
	}
	fmt.Fprintf(&p.Builder, format+"\n", safe...)
}

func (p *page) table(rows [][]string) {
	columns := tabwriter.NewWriter(p, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(text.Line(cell, maxCell), "-")
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush()
}

// problemIf gives the exit code of a command that has printed its result.
func problemIf(found bool, err error) error {
	if err == nil && found {
		return errProblem
	}
	return err
}

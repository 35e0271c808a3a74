// Command ingest streams Kafka into Apache Iceberg, exactly once.
package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
)

// Exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

// usageError is a wrong command line or config.
type usageError struct{ error }

// errReported is a failure that the command's own output has explained.
var errReported = errors.New("reported")

// app is what every command shares.
type app struct {
	stdout, stderr io.Writer
	configPath     string
	logLevel       slog.Level
	json           bool
}

func main() { os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr)) }

func execute(args []string, stdout, stderr io.Writer) int {
	a := &app{stdout: stdout, stderr: stderr}
	started := false // an error before this is set comes from parsing the command line
	root := &cobra.Command{
		Use:           "ingest",
		Short:         "Stream Kafka into Apache Iceberg, exactly once",
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(checkFlags(cmd, args), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			started = err == nil
			return err
		},
	}
	root.PersistentFlags().StringVarP(&a.configPath, "config", "c", "ingest.yaml", "config `FILE`")
	root.PersistentFlags().TextVar(&a.logLevel, "log-level", slog.LevelInfo, "`LEVEL`: debug, info, warn or error")
	root.AddCommand(
		a.demoCommand(), a.runCommand(), a.checkCommand(), a.scanCommand(), a.statusCommand(), a.tuneCommand(),
		a.waitCommand(), a.verifyCommand(), a.doctorCommand(), a.compactCommand(), a.offsetsCommand(), a.dlqCommand(),
	)
	a.addVersion(root)
	a.addCompletions(root)
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(stderr, "ingest:", printableLines(err.Error()))
	}
	if !started {
		fmt.Fprintf(stderr, "See `%s --help`.\n", cmd.CommandPath())
	}
	if _, usage := errors.AsType[usageError](err); usage || !started {
		return exitUsage
	}
	return exitFailed
}

func (a *app) logger(to io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: a.logLevel}))
}

func (a *app) jsonFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
}

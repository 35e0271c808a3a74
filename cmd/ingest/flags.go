package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// withoutConfig lists the commands that read no config file.
var withoutConfig = []string{"demo", "version", "completion"}

// checkFlags refuses flags that would otherwise be silently ignored: a second value for a flag that takes one, an
// empty value (usually an unset shell variable), and --config for a command that reads no config.
func checkFlags(cmd *cobra.Command, args []string) error {
	if cmd.DisableFlagParsing { // as when a shell asks for completions
		return nil
	}
	if path := strings.Fields(cmd.CommandPath()); cmd.Flags().Changed("config") && slices.Contains(withoutConfig, path[1]) {
		return fmt.Errorf("`%s` reads no config; leave out --config", cmd.CommandPath())
	}
	again := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	again.AddFlagSet(cmd.Flags())
	given := map[string]string{}
	return again.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if value == "" {
			return fmt.Errorf("--%s is empty", flag.Name)
		}
		_, repeatable := flag.Value.(pflag.SliceValue)
		if first, repeated := given[flag.Name]; repeated && !repeatable && value != first {
			return fmt.Errorf("`%s` takes only one --%s", cmd.CommandPath(), flag.Name)
		}
		given[flag.Name] = value
		return nil
	})
}

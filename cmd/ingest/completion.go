package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ingest/internal/config"
)

// addCompletions registers shell completion for the values of --log-level and --table. Registering fails only for a
// command without that flag, so the errors are ignored.
func (a *app) addCompletions(root *cobra.Command) {
	levels := []string{"debug", "info", "warn", "error"}
	_ = root.RegisterFlagCompletionFunc("log-level", cobra.FixedCompletions(levels, cobra.ShellCompDirectiveNoFileComp))
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		_ = cmd.RegisterFlagCompletionFunc("table", a.completeTable)
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)
}

// plainName matches the table names to offer: no templates, and none that a shell might expand.
var plainName = regexp.MustCompile(`^[\pL\pN_.-]+$`)

func (a *app) completeTable(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(config.TableNames(a.configPath), func(name string) bool {
		return !strings.HasPrefix(name, typed) || !plainName.MatchString(name)
	}), cobra.ShellCompDirectiveNoFileComp
}

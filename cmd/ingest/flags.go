package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ingest/internal/config"
)

// selection holds the flags that choose a command's tables: some of the config file's, or with --brokers and --topic
// one table and no file.
type selection struct {
	brokers, topic string
	table          string   // of a command that takes one
	tables         []string // of a command that takes several
}

// tablesFlags adds the flags of a command that takes several tables.
func (s *selection) tablesFlags(cmd *cobra.Command, usage string) {
	cmd.Flags().StringArrayVar(&s.tables, "table", nil, usage+"; may be repeated")
	s.topicFlags(cmd)
}

// tableFlags adds the flags of a command that takes one table.
func (s *selection) tableFlags(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&s.table, "table", "", usage)
	s.topicFlags(cmd)
}

func (s *selection) topicFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.brokers, "brokers", "", "with --topic, in place of a config file: `HOST:PORT`[,...]")
	cmd.Flags().StringVar(&s.topic, "topic", "", "with --brokers: the `TOPIC` to read")
	cmd.MarkFlagsRequiredTogether("brokers", "topic")
}

func (a *app) withJSONFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// plainName matches the table names to offer: no templates, and none that a shell might expand.
var plainName = regexp.MustCompile(`^[\pL\pN_.-]+$`)

func (a *app) completeTable(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(config.TableNames(a.configPath), func(name string) bool {
		return !strings.HasPrefix(name, typed) || !plainName.MatchString(name)
	}), cobra.ShellCompDirectiveNoFileComp
}

func parseTime(flag, text string) (time.Time, error) {
	at, err := config.ParseStart(text)
	if err != nil || at.Time.IsZero() {
		err = usagef("%s: %q is not a time such as 2026-03-01 or 2026-03-01T08:00:00Z, in 1970 or later", flag, text)
	}
	return at.Time, err
}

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

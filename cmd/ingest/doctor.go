package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ingest/internal/command/doctor"
)

// casesShown is how many tables' evidence is printed for one cause.
const casesShown = 5

func (a *app) doctorCommand() *cobra.Command {
	var urls []string
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Name what holds a running daemon back, the evidence and the remedy",
		Example: `  ingest doctor
  ingest doctor --url ingest-0:9464 --url ingest-1:9464`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			addresses, err := a.daemonAddresses(urls)
			if err != nil {
				return usageError{err}
			}
			daemons := doctor.Ask(cmd.Context(), addresses)
			var errs []error
			for _, d := range daemons {
				if d.Error != "" {
					errs = append(errs, fmt.Errorf("cannot ask %s: %s", d.URL, d.Error))
				}
			}
			if len(errs) < len(daemons) {
				a.printDiagnosis(daemons, len(errs) == 0)
			}
			return errors.Join(append(errs, a.finish(map[string]any{"daemons": daemons, "groups": doctor.Groups(daemons)}, true))...)
		},
	}
	cmd.Flags().StringSliceVar(&urls, "url", nil, "the daemon's `URL`; repeat it for replicas (default: the config's http.listen)")
	return a.withJSONFlag(cmd)
}

func (a *app) daemonAddresses(urls []string) (addresses []doctor.Address, err error) {
	if !a.cmd.Flags().Changed("url") {
		cfg, err := a.loadWithoutKafka(false)
		if err != nil {
			return nil, err
		}
		address, err := doctor.Listening(cfg.HTTP.Listen)
		return []doctor.Address{address}, err
	}
	if a.cmd.Flags().Changed("config") {
		return nil, errors.New("give either a config file or --url, not both")
	}
	for _, url := range urls {
		address, err := doctor.Parse(url)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses, nil
}

func (a *app) printDiagnosis(daemons []doctor.Daemon, allAnswered bool) {
	rows := [][]string{{"DAEMON", "TABLE", "STATE", "FRESHNESS", "LIMIT", "LAG", "DIAGNOSIS"}}
	short := func(seconds float64) string {
		return time.Duration(seconds * float64(time.Second)).Round(100 * time.Millisecond).String()
	}
	for _, d := range daemons {
		for _, t := range d.Tables {
			var causes []string
			for _, f := range t.Findings {
				causes = append(causes, f.Cause)
			}
			lag := "-"
			if t.Lag >= 0 {
				lag = count(t.Lag)
			}
			rows = append(rows, []string{
				d.URL, t.Table, t.State, short(t.Freshness), short(t.Tolerance), lag, cmp.Or(strings.Join(causes, ", "), "-"),
			})
		}
	}
	if len(daemons) == 1 {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	a.printColumns(rows)
	a.printGroups(doctor.Groups(daemons))

	problems := doctor.Problems(daemons)
	for _, c := range problems {
		a.printf("")
		a.printf("%s (%s): %s", c.Cause, c.Severity, c.Summary)
		for _, found := range c.Cases[:min(len(c.Cases), casesShown)] {
			if len(daemons) > 1 {
				found.Table += " at " + found.URL
			}
			a.printf("  %s: %s", found.Table, found.Evidence)
		}
		if more := len(c.Cases) - casesShown; more > 0 {
			a.printf("  And %d more, which --json lists.", more)
		}
		a.printf("  Remedy: %s", c.Remedy)
	}
	if len(problems) == 0 && allAnswered {
		a.printf("Nothing is wrong.")
	}
}

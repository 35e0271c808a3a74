package config

import (
	"fmt"
	"slices"
	"strings"
)

// Table returns the table of that name. An empty name picks the only table.
func (c *Config) Table(name string) (Table, error) {
	all := slices.Concat(c.Tables, c.Patterns)
	if name == "" && len(all) == 1 {
		if !placeholder.MatchString(all[0].Name) {
			return all[0], nil
		}
		return Table{}, fmt.Errorf("the config makes a table of each topic, as %s; choose one with --table", all[0].Name)
	}
	names := make([]string, len(all))
	for i, t := range all {
		if t.Name == name {
			return t, nil
		}
		names[i] = t.Name
	}
	if name == "" {
		return Table{}, fmt.Errorf("the config has %d tables; choose one with --table: %s", len(names), strings.Join(names, ", "))
	}
	return Table{}, fmt.Errorf("the config has no table %q; it has: %s", name, strings.Join(names, ", "))
}

// Select narrows the config to the named tables. A name may be that of a table which a pattern has not matched yet.
func (c *Config) Select(names ...string) error {
	if c.entries == nil {
		c.entries = slices.Concat(c.Tables, c.Patterns)
	}
	var tables []Table
	var only []string
	for i, name := range names {
		switch table, err := c.Table(name); {
		case slices.Contains(names[:i], name):
		case err == nil && table.TopicPattern == nil:
			tables = append(tables, table)
		case slices.ContainsFunc(c.Patterns, func(p Table) bool { return Fits(p.Template, name) }):
			only = append(only, name)
		case err == nil:
			return fmt.Errorf("%s stands for many tables; give --table the name of each", name)
		default:
			return err
		}
	}
	if c.Tables, c.only = tables, only; only == nil {
		c.Patterns = nil
	}
	return nil
}

// AllPatterns returns a config whose patterns find all their tables, whichever of them Select chose.
func (c *Config) AllPatterns() *Config {
	all := *c
	all.only = nil
	return &all
}

// Unmatched returns the pattern tables that Select chose and that are in neither tables nor refused.
func (c *Config) Unmatched(tables []Table, refused []Refusal) []string {
	return slices.DeleteFunc(slices.Clone(c.only), func(name string) bool {
		return slices.ContainsFunc(tables, func(t Table) bool { return strings.EqualFold(t.Name, name) }) ||
			slices.ContainsFunc(refused, func(r Refusal) bool { return strings.EqualFold(r.Table, name) })
	})
}

// Selects reports whether Select, if it was called, chose this table of a pattern.
func (c *Config) Selects(name string) bool { return c.only == nil || slices.Contains(c.only, name) }

// selectsFold is Selects without regard to case, as names that differ only in case compete for one table.
func (c *Config) selectsFold(name string) bool { return c.only == nil || containsFold(c.only, name) }

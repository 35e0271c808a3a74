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
		return Table{}, fmt.Errorf("the config makes a table of each topic, as %s; choose one with --table", all[0].written())
	}
	names := make([]string, len(all))
	for i, t := range all {
		if t.Name == name || t.written() == name {
			return t, nil
		}
		names[i] = t.written()
	}
	if name == "" {
		return Table{}, fmt.Errorf("the config has %d tables; choose one with --table: %s", len(names), strings.Join(names, ", "))
	}
	return Table{}, fmt.Errorf("the config has no table %q; it has: %s", name, strings.Join(names, ", "))
}

// Select narrows the config to the named tables. A name may be that of a table which a pattern has not matched yet.
// A routed entry goes by its template or its router's name. The name of one routed table keeps its router: see SelectsRouted.
func (c *Config) Select(names ...string) error {
	if c.entries == nil {
		c.entries = slices.Concat(c.Tables, c.Patterns)
	}
	var tables []Table
	var only, routed, whole []string
	for _, name := range names {
		table, err := c.Table(name)
		if router, ok := c.routerOf(name); err != nil && ok {
			table, err, routed = router, nil, append(routed, name)
		} else {
			whole = append(whole, routerName(name))
		}
		switch {
		case err == nil && table.TopicPattern == nil:
			if !slices.ContainsFunc(tables, func(t Table) bool { return t.Name == table.Name }) {
				tables = append(tables, table)
			}
		case err == nil && !table.Templated():
			only = append(only, table.Name)
		case slices.Contains(routed, name):
			only = append(only, name) // which router it has depends on the topics
		case slices.ContainsFunc(c.Patterns, func(p Table) bool { return Fits(p.Template, routerName(name)) }):
			only = append(only, routerName(name))
		case err == nil:
			return fmt.Errorf("%s stands for many tables; give --table the name of each", name)
		default:
			return err
		}
	}
	if c.Tables, c.only, c.routed, c.whole = tables, only, routed, whole; only == nil {
		c.Patterns = nil
	}
	return nil
}

// routerOf returns the routed entry that can make a table of that name.
func (c *Config) routerOf(name string) (Table, bool) {
	for _, t := range slices.Concat(c.Tables, c.Patterns) {
		if t.CanRouteTo(name) {
			return t, true
		}
	}
	return Table{}, false
}

// Routed returns the routed tables that Select chose by their own names.
func (c *Config) Routed() []string { return c.routed }

// SelectsRouted reports whether Select, if it was called, chose a router or a routed table: by its name, or with its entry.
func (c *Config) SelectsRouted(t Table) bool {
	return c.routed == nil || slices.Contains(c.whole, t.RouterName()) || slices.Contains(c.routed, t.Name)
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
		return slices.ContainsFunc(tables, func(t Table) bool { return strings.EqualFold(t.Name, name) || t.CanRouteTo(name) }) ||
			slices.ContainsFunc(refused, func(r Refusal) bool { return strings.EqualFold(r.Table, name) })
	})
}

// Selects reports whether Select, if it was called, chose this table of a pattern, or a table that it routes to.
func (c *Config) Selects(name string) bool {
	routesTo := func(routed string) bool {
		return strings.Contains(name, routerWord) && Fits(strings.Replace(name, routerWord, routePlaceholder, 1), routed)
	}
	return c.only == nil || slices.Contains(c.only, name) || slices.ContainsFunc(c.routed, routesTo)
}

// selectsFold is Selects without regard to case, as names that differ only in case compete for one table.
func (c *Config) selectsFold(name string) bool { return c.Selects(name) || containsFold(c.only, name) }

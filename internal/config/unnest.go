package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ingest/internal/shape/sql"
)

// Reshapes reports whether the table has `unwrap` or `unnest`.
func (t Table) Reshapes() bool { return len(t.Unwrap) > 0 || t.Unnest != "" }

// PathsRead returns the fields that an expression reads, as paths without indexes. An invalid expression reads none.
func PathsRead(expression string) (paths []string) {
	e, err := sql.Parse(expression)
	if err != nil {
		return nil
	}
	for _, input := range e.Inputs() {
		var names []string
		for _, step := range input.Path {
			if !step.IsIndex {
				names = append(names, step.Name)
			}
		}
		if names != nil {
			paths = append(paths, strings.Join(names, "."))
		}
	}
	return paths
}

// SourcesOf returns the fields that a column is made of: those that its expression reads, or else the field of its name.
func (t Table) SourcesOf(column string) []string {
	for _, c := range t.Columns {
		if strings.EqualFold(c.Name, column) || isInside(column, c.Name) {
			return PathsRead(c.SQL)
		}
	}
	return []string{column}
}

// ReadsElement reports whether an expression reads the element that `unnest` gives a row, or its index.
func (t Table) ReadsElement(expression string) bool {
	return slices.ContainsFunc(PathsRead(expression), t.touchesElement)
}

func (t Table) touchesElement(path string) bool {
	return t.Unnest != "" && (strings.EqualFold(path, IndexColumn) || isInside(path+".", t.Unnest) || isInside(t.Unnest, path))
}

// isOfElement reports whether a key column tells the elements under `unnest` apart by their content.
func (t Table) isOfElement(column string) bool {
	return !strings.EqualFold(column, IndexColumn) && slices.ContainsFunc(t.SourcesOf(column), t.touchesElement)
}

// GroupsRows reports whether a key of these columns names a whole record, and so all the rows that `unnest` makes of it.
func (t Table) GroupsRows(key []string) bool {
	return t.Unnest != "" && t.Keyed() && !slices.ContainsFunc(key, t.isOfElement)
}

// CheckUnnestKey says why those columns cannot be the key of a table with `unnest`, or returns nil.
func (t Table) CheckUnnestKey(key []string) error {
	if t.Unnest == "" || len(key) == 0 {
		return nil
	}
	const byRecord = "name only the record's own columns: its rows are then replaced and deleted together"
	isIndex := func(column string) bool { return strings.EqualFold(column, IndexColumn) }
	isOfRecord := func(column string) bool { return !t.isOfElement(column) }
	switch i := slices.IndexFunc(key, t.isOfElement); {
	case i < 0 && len(key) == 1 && isIndex(key[0]):
		return errors.New(IndexColumn + " does not tell records apart; add the columns that do")
	case i < 0:
	case slices.ContainsFunc(key, isIndex):
		return fmt.Errorf("%q and %s both tell a list's elements apart; remove one of them", key[i], IndexColumn)
	case t.Mirrors():
		return fmt.Errorf("%q comes from the list under `unnest`, so the row of an element that leaves it would stay; %s", key[i], byRecord)
	case t.KeepsLast() && slices.ContainsFunc(key, isOfRecord):
		return fmt.Errorf("%q comes from the list under `unnest`, so the row of an element that leaves it would stay; %s. "+
			"If a record is a batch of separate changes, name only the element's columns, or one computed from both", key[i], byRecord)
	}
	return nil
}

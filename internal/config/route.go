package config

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// RouteProperty is the table property in which a routed table has its route's exact value.
	RouteProperty = "ingest.route"

	routePlaceholder = "{route}"
	// routerWord takes the place of {route} in the name of an entry's own table.
	routerWord = "ingest_routes"
)

// IsRouter reports whether t is an entry with `route`. Its own table says where each record went.
func (t Table) IsRouter() bool { return t.Route != "" && !t.IsRouted() }

// IsRouted reports whether t is the table for one value of a route.
func (t Table) IsRouted() bool { return t.RouteValue != "" }

// RouterName returns the name of the router that t is, or belongs to.
func (t Table) RouterName() string { return routerName(t.RouteTemplate) }

func routerName(template string) string {
	return strings.ReplaceAll(template, routePlaceholder, routerWord)
}

// ForRoute returns the table for the records whose route has this value, or says why there can be none. The error never
// quotes the value, which may come from a hidden field. Two values can give one name: RouteProperty tells them apart.
func (t Table) ForRoute(value string) (Table, error) {
	safe := safeName(value)
	name := strings.Replace(t.RouteTemplate, routePlaceholder, safe, 1)
	switch {
	case value == "":
		return Table{}, errors.New("the route is empty")
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return Table{}, errors.New("the route has a control character, or is not UTF-8")
	case strings.Trim(safe, "_") == "":
		return Table{}, errors.New("the route has no letter from a to z and no digit, so it gives no table name")
	case strings.Contains(lastPart(strings.ToLower(name)), routerWord):
		return Table{}, errors.New("the route gives a name with " + routerWord + ", which is kept for the list of routes")
	}
	if why := t.routedNameProblem(name); why != "" {
		return Table{}, errors.New("the route gives no usable table name, as " + why)
	}
	properties := map[string]string{}
	maps.Copy(properties, t.Properties)
	properties[RouteProperty] = value
	t.Name, t.RouteValue, t.Properties = name, value, properties
	return t, nil
}

func lastPart(name string) string { return name[strings.LastIndex(name, ".")+1:] }

func (t Table) routedNameProblem(name string) string {
	for _, rival := range t.rivals {
		if Fits(rival, name) || slices.ContainsFunc(ownedSuffixes, func(suffix string) bool { return strings.EqualFold(rival, name+suffix) }) {
			return "that name is kept for the entry " + rival
		}
	}
	return nameProblem(name, nil)
}

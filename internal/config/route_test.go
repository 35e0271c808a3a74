package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const tablesOf = "kafka: {brokers: k}\ntables:\n"

func TestARouteNamesItsTable(t *testing.T) {
	router := parse(t, tablesOf+`- {name: "Ev.{ Route }", topics: t, route: type, properties: {a: b}}`).Tables[0]
	require.True(t, router.IsRouter())
	require.Equal(t, []any{"Ev.ingest_routes", "Ev.{route}", 1000}, []any{router.Name, router.RouteTemplate, router.MaxTables})

	for value, name := range map[string]string{
		"paid": "Ev.paid", "com.Shop-Paid": "Ev.com_shop_paid", "../../x": "Ev.______x", "7": "Ev.7", "{route}": "Ev._route_", "Zürich": "Ev.z_rich",
	} {
		table, err := router.ForRoute(value)
		require.NoError(t, err)
		require.Equal(t, name, table.Name)
		require.True(t, table.IsRouted() && !table.IsRouter() && router.CanRouteTo(name))
		require.Equal(t, router.Name, table.RouterName())
		require.Equal(t, map[string]string{"a": "b", RouteProperty: value}, table.Properties)
	}
	require.Len(t, router.Properties, 1)
}

func TestUnusableRoutes(t *testing.T) {
	c := parse(t, tablesOf+`
- {name: "ev.{route}", topics: t, route: type}
- {name: ev.Zaudit, topics: t}
- {name: ev.zold_dlq, topics: t}
- {name: "ev.zt_{route}", topics: t, route: type}
- {name: "ev.zp_{topic}", topic_pattern: p}
- {name: "{1}.{2}", topic_pattern: '(\w+)\.(\w+)'}`)
	for value, why := range map[string]string{
		"":                       "is empty",
		"日本":                     "no letter",
		"../":                    "no letter",
		"z\x00":                  "control character",
		"z\xff":                  "not UTF-8",
		strings.Repeat("z", 243): "too long",
		"Ingest-Routes":          "kept for the list of routes",
		"z.dlq":                  "kept for dead letters",
		"z_dlq_receipts":         "kept for dead letters",
		"ZAUDIT":                 "kept for the entry ev.Zaudit",
		"zold":                   "kept for the entry ev.zold_dlq",
		"zt.a":                   "kept for the entry ev.zt_{route}",
		"zp.a":                   "kept for the entry ev.zp_{topic}",
	} {
		_, err := c.Tables[0].ForRoute(value)
		require.ErrorContains(t, err, why, value)
		if value != "" && value != "zold" {
			require.NotContains(t, err.Error(), value)
		}
	}
	_, err := c.Tables[3].ForRoute("a")
	require.NoError(t, err, "the name with more fixed text comes first")

	tables, refused := c.Match([]string{"ev.a", "other.a"})
	require.Len(t, tables, 1)
	require.Equal(t, []Refusal{{"ev.a", "ev.a", "that name is kept for the entry ev.{route}"}}, refused)
}

func TestRoutesBesidePatterns(t *testing.T) {
	c := parse(t, tablesOf+`
- {name: "{1}.by_{route}", topic_pattern: '(\w+)\.events', exclude_topics: ['debug\..*', 'x{1,2}\.events']}
- {name: "all.{route}", topic_pattern: 'shop.*'}
- {name: "group.g_{route}", topic_pattern: 'g-(?P<route>.*)'}
defaults: {route: type, max_tables: 5}`)
	tables, refused := c.Match([]string{"Shop.events", "debug.events", "xx.events", "shop1", "shop2", "g-a"})
	require.Empty(t, refused)
	require.Len(t, tables, 3)
	routed, err := tables[0].ForRoute("paid")
	require.NoError(t, err)
	require.Equal(t, []any{"shop.by_ingest_routes", "shop.by_paid", 5}, []any{tables[0].Name, routed.Name, routed.MaxTables})
	require.True(t, routed.Claims("Shop.events"))
	require.Equal(t, []string{"shop1", "shop2"}, tables[1].Topics)
	require.Equal(t, "group.g_a", tables[2].Name, "a pattern's group may be called route")
	require.False(t, tables[2].IsRouter())
}

func TestRouteProblems(t *testing.T) {
	for entries, want := range map[string]string{
		`{name: "a.{route}", topics: t}`:                                            "3: tables[0].name: \"a.{route}\" has {route}, which needs `route`",
		`{name: a.b, topics: t, route: x}`:                                          "route: has no effect, as the name lacks {route}",
		`{name: a.b, topics: t, max_tables: 2}`:                                     "max_tables: has no effect",
		"{name: a.b, topics: t}\ndefaults: {route: x}":                              "4: defaults.route: has no effect",
		`{name: "{route}.b", topics: t, route: x}`:                                  "in its namespace",
		`{name: "a.{route}", topics: t, route: x.k, unnest: x, mode: upsert}`:       "route: reads the list under",
		`{name: "a.{route}{route}", topics: t, route: x}`:                           "more than once",
		`{name: "a.{route}_dlq", topics: t, route: x}`:                              "kept for dead letters",
		`{name: "a.ingest_routes{route}", topics: t, route: x}`:                     "kept for the list of routes",
		`{name: "a.{topic}_{route}", topics: t, route: x}`:                          "needs topic_pattern",
		`{name: "a.{1}{route}{2}", topic_pattern: (a)(b), route: x}`:                "on both sides",
		`{name: "a.{route}", topic_pattern: "(?P<route>a)", route: x}`:              "rename the group",
		`{name: "a.{route}", topics: t, route: x, max_tables: 0}`:                   "from 1 to 100000",
		"&a {name: 'a.{route}', topics: t, route: x}\n- *a":                         "is also on line 3",
		"{name: 'a.{route}', topics: t, route: x}\n- {name: a.ingest_routes}":       "is also on line 3",
		"{name: 'a.{route}', route: x}\n- {name: 'a.{topic}', topic_pattern: 'p'}":  "can give the same names",
		"{name: 'a.{route}', route: x}\n- {name: a.ingest_routes_dlq, topics: 't'}": "is the dead-letter table of",
	} {
		require.Contains(t, problems(t, tablesOf+"- "+entries), want)
	}
}

func TestSelectRoutedTables(t *testing.T) {
	const text = tablesOf + `
- {name: "ev.{route}", topics: t, route: type}
- {name: ev.audit, topics: t}
- {name: "{1}.by_{route}", topic_pattern: '(\w+)\.events', route: type}`
	for names, want := range map[string]string{
		"ev.{route}":           "ev.ingest_routes ev.a ev.b",
		"ev.ingest_routes":     "ev.ingest_routes ev.a ev.b",
		"ev.a":                 "ev.a",
		"ev.a ev.b":            "ev.a ev.b",
		"ev.audit":             "ev.audit",
		"ev.a shop.by_{route}": "ev.a shop.by_ingest_routes shop.by_a shop.by_b",
		"shop.by_b":            "shop.by_b",
	} {
		c := parse(t, text)
		require.NoError(t, c.Select(strings.Fields(names)...))
		found, _ := c.Match([]string{"shop.events", "mall.events"})
		require.Empty(t, c.Unmatched(found, nil))
		var chosen []string
		for _, entry := range append(c.Tables, found...) {
			if c.SelectsRouted(entry) {
				chosen = append(chosen, entry.Name)
			}
			for _, value := range []string{"a", "b"} {
				if routed, _ := entry.ForRoute(value); entry.IsRouter() && c.SelectsRouted(routed) {
					chosen = append(chosen, routed.Name)
				}
			}
		}
		require.Equal(t, want, strings.Join(chosen, " "), names)
	}
	require.ErrorContains(t, parse(t, text).Select("ev.a_dlq"), "it has: ev.{route}, ev.audit, {1}.by_{route}")
}

func TestAReloadSeesTheShapingSettings(t *testing.T) {
	const text = tablesOf + `- {name: "a.{route}", topic_pattern: 'p.*', exclude_topics: p1, route: r1, max_tables: 1,
  unwrap: w1, unnest: n1, where: c1, columns: {x1: e1}, keep: k1}`
	was := parse(t, text).Patterns[0]
	require.True(t, was.SameButPace(parse(t, text+"\n- {name: b.other, topics: t}").Patterns[0]))
	require.False(t, was.SameButPace(parse(t, text+"\n- {name: a.rival, topics: t}").Patterns[0]))
	for _, value := range []string{"p1", "r1", " 1", "w1", "n1", "c1", "x1", "e1", "k1"} {
		require.False(t, was.SameButPace(parse(t, strings.Replace(text, value, value+"2", 1)).Patterns[0]), value)
	}
}

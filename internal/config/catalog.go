package config

import (
	"cmp"
	"path"
	"strings"
)

// catalog decodes the catalog block, and fills in the defaults that its type implies. Its messages never quote the
// URI, which may hold a password.
func (d *decoder) catalog(c *Catalog, n *node) {
	before := len(d.problems)
	d.block(n, keys{
		"type":       d.enum(&c.Type, []string{"sql", "rest", "glue"}, "hive", "hadoop"),
		"name":       d.text(&c.Name),
		"uri":        d.text(&c.URI),
		"warehouse":  d.path(&c.Warehouse),
		"properties": d.properties(&c.Properties),
	})
	uri := n.get("uri")
	if c.Type == "" && !n.get("type").absent() || c.URI == "" && len(d.problems) > before {
		return
	}

	implied := typeOfURI(c.URI)
	c.Type = cmp.Or(c.Type, implied, "sql")
	switch {
	case c.URI != "" && implied == "":
		d.fail(uri, "expected sqlite:///PATH, postgresql://HOST/DATABASE or https://HOST, "+
			"with special characters in a password percent-encoded")
	case c.Type == "sql" && implied == "rest":
		d.fail(uri, "a sql catalog needs a sqlite:// or postgresql:// URI; for this one, set type to rest")
	case c.Type != "sql" && implied == "sql":
		d.fail(uri, "is a database's URI, but type is %s; set type to sql", c.Type)
	case c.Type == "rest" && c.URI == "":
		d.fail(uri, "is required for a rest catalog")
	case c.Type == "sql":
		c.Warehouse = cmp.Or(c.Warehouse, defaultWarehouse)
		if c.URI != "" {
			break
		}
		dir, local := localDir(c.Warehouse)
		if !local {
			d.fail(uri, "is required when the warehouse is not a local directory, as in sqlite:///%s", defaultSQLiteFile)
		} else if strings.Contains(dir, "?") {
			d.fail(uri, "is required when the warehouse's path has a ?, which would end the SQLite file's name")
		}
		c.URI = "sqlite:///" + path.Join(dir, defaultSQLiteFile)
	}
}

func typeOfURI(uri string) string {
	scheme, _, _ := strings.Cut(strings.ToLower(uri), "://")
	scheme, _, _ = strings.Cut(scheme, "+") // PyIceberg's postgresql+psycopg2
	switch {
	case isHTTP(uri):
		return "rest"
	case strings.Contains(uri, "://") && (scheme == "sqlite" || scheme == "postgres" || scheme == "postgresql"):
		return "sql"
	}
	return ""
}

func localDir(warehouse string) (string, bool) {
	if dir, ok := strings.CutPrefix(warehouse, "file:"); ok {
		return strings.TrimPrefix(dir, "//"), true
	}
	return warehouse, !strings.Contains(warehouse, "://")
}

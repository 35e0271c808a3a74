package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go/table"
)

// catalogProperty says when a key of catalog.properties takes effect. In needs
// and excludes, "key" stands for that key being set, and "key=value" for it having that value.
type catalogProperty struct {
	// part is the kind of catalog or store that reads it: a key of unusedParts.
	part     string
	needs    []string // one of these
	excludes []string
	valid    *valueRule // nil if any value will do
}

type valueRule struct {
	accepts func(string) bool
	remedy  string
}

func oneOf(values ...string) *valueRule {
	return &valueRule{func(s string) bool { return containsFold(values, s) }, "use " + strings.Join(values, " or ")}
}

var (
	flagValue = &valueRule{func(s string) bool { _, err := strconv.ParseBool(s); return err == nil }, "use true or false"}
	httpValue = &valueRule{isHTTP, "write it as https://HOST[:PORT][/PATH] or http://…"}
	timeValue = &valueRule{
		func(s string) bool { n, err := strconv.ParseInt(s, 10, 32); return err == nil && n > 0 }, "use a positive number of milliseconds",
	}
)

// unusedParts has, for each kind of catalog or store, the message for a property of it when the config does not use
// that kind.
var unusedParts = map[string]string{
	"postgres": "only a Postgres catalog uses it; remove it, or set a postgresql:// uri",
	"rest":     "only a rest catalog uses it; remove it, or set an https:// uri",
	"sigv4":    "only a rest catalog with SigV4 uses it; remove it, or set rest.sigv4-enabled to true",
	"glue":     "only a glue catalog uses it; remove it, or set type to glue",
	"aws":      "neither the catalog nor the warehouse is on AWS; remove it, or set an s3:// warehouse",
	"s3":       "the warehouse is not on S3; remove it, or set an s3:// warehouse",
	"gcs":      "the warehouse is not on GCS; remove it, or set a gs:// warehouse",
	"adls":     "the warehouse is not on Azure; remove it, or set an abfss:// warehouse",
}

// catalogProperties has each key that the packages catalog and storage read. A key that ends in a dot is a prefix, as
// in header.Authorization.
var catalogProperties = func() map[string]catalogProperty {
	type list = []string
	login := list{"credential"}
	azureKey := list{"adls.sas-token", "adls.token", "adls.client-secret"}
	known := map[string]catalogProperty{
		"jdbc.user":     {part: "postgres"},
		"jdbc.password": {part: "postgres"},

		"token":                         {part: "rest", excludes: list{"rest.auth.type=none", "header.Authorization"}},
		"credential":                    {part: "rest", excludes: list{"rest.auth.type=none", "header.Authorization"}},
		"oauth2-server-uri":             {part: "rest", needs: login, valid: httpValue},
		"scope":                         {part: "rest", needs: login},
		"audience":                      {part: "rest", needs: login},
		"resource":                      {part: "rest", needs: login},
		"header.":                       {part: "rest"},
		"prefix":                        {part: "rest"},
		"namespace-separator":           {part: "rest"},
		"nessie.is-nessie-catalog":      {part: "rest", valid: oneOf("true")},
		"rest.auth.type":                {part: "rest", valid: oneOf("none", "oauth2", "sigv4")},
		"rest.sigv4-enabled":            {part: "rest", valid: flagValue},
		"rest.signing-region":           {part: "sigv4"},
		"rest.signing-name":             {part: "sigv4"},
		"rest.client.socket-timeout-ms": {part: "rest", valid: timeValue},

		"glue.id":       {part: "glue"},
		"glue.endpoint": {part: "glue", valid: httpValue},

		"client.assume-role.arn": {part: "aws", excludes: list{"client.role-arn"}},
		"client.assume-role.external-id": {
			part: "aws", needs: list{"client.assume-role.arn", "client.role-arn", "s3.role-arn", "glue.role-arn", "rest.role-arn"},
		},

		"s3.endpoint":                 {part: "s3", valid: httpValue},
		"s3.delete-enabled":           {part: "s3", valid: flagValue},
		"s3.path-style-access":        {part: "s3", valid: flagValue},
		"s3.force-virtual-addressing": {part: "s3", valid: flagValue},
		"s3.sse.type":                 {part: "s3", valid: oneOf("none", "s3", "kms", "dsse-kms")},
		"s3.sse.key":                  {part: "s3", needs: list{"s3.sse.type=kms", "s3.sse.type=dsse-kms"}},

		"gcs.service.host": {part: "gcs", valid: httpValue},
		"gcs.endpoint":     {part: "gcs", valid: httpValue, excludes: list{"gcs.service.host"}},
		"gcs.oauth2.token": {part: "gcs", excludes: list{"gcs.no-auth=true"}},
		"gcs.no-auth":      {part: "gcs", valid: flagValue},
		"gcs.keypath":      {part: "gcs", excludes: list{"gcs.oauth2.token", "gcs.no-auth=true"}},
		"gcs.jsonkey":      {part: "gcs", excludes: list{"gcs.oauth2.token", "gcs.no-auth=true", "gcs.keypath"}},

		"adls.endpoint":                     {part: "adls"},
		"adls.connection-string":            {part: "adls", excludes: list{"adls.endpoint"}},
		"adls.connection-string.":           {part: "adls", excludes: list{"adls.endpoint"}},
		"adls.account-name":                 {part: "adls"},
		"adls.auth.shared-key.account.name": {part: "adls"},
		"adls.account-key":                  {part: "adls", excludes: azureKey},
		"adls.auth.shared-key.account.key":  {part: "adls", excludes: append(list{"adls.account-key"}, azureKey...)},
		"adls.sas-token":                    {part: "adls"},
		"adls.sas-token.":                   {part: "adls"},
		"adls.token":                        {part: "adls", excludes: list{"adls.sas-token"}},
		"adls.client-secret":                {part: "adls", needs: list{"adls.client-id"}, excludes: list{"adls.sas-token", "adls.token"}},
		"adls.client-id":                    {part: "adls", needs: list{"adls.tenant-id"}},
		"adls.tenant-id":                    {part: "adls", needs: list{"adls.client-secret"}},
	}
	for family, part := range map[string]string{"client.": "aws", "s3.": "s3", "glue.": "glue", "rest.": "sigv4"} {
		known[family+"region"] = catalogProperty{part: part}
		known[family+"role-arn"] = catalogProperty{part: part}
		known[family+"access-key-id"] = catalogProperty{part: part, needs: list{family + "secret-access-key"}}
		known[family+"secret-access-key"] = catalogProperty{part: part, needs: list{family + "access-key-id"}}
		known[family+"session-token"] = catalogProperty{part: part, needs: list{family + "access-key-id"}}
	}
	return known
}()

// catalogValues has the needs and exclusions that depend on a property's value.
var catalogValues = map[string]catalogProperty{
	"rest.auth.type=none":              {excludes: []string{"rest.sigv4-enabled=true"}},
	"rest.auth.type=oauth2":            {needs: []string{"token", "credential"}},
	"rest.auth.type=sigv4":             {excludes: []string{"rest.sigv4-enabled=false"}},
	"s3.force-virtual-addressing=true": {excludes: []string{"s3.path-style-access=true"}},
}

// checkCatalog refuses each setting of the catalog block n that would have no
// effect. No message quotes a value, which may be a secret.
func (d *decoder) checkCatalog(c *Config, n *node) {
	props := c.Catalog.Properties
	if name := n.get("name"); !name.absent() && (c.Catalog.Type == "rest" || c.Catalog.Type == "glue") {
		d.fail(name, "only tells apart sql catalogs that share a database; remove it")
	}
	if c.Catalog.Type == "glue" && c.Catalog.URI != "" && props["glue.endpoint"] != "" {
		d.fail(n.get("uri"), "is the same setting as the property glue.endpoint; remove one of the two")
	}
	holds := func(condition string) bool {
		key, want, exact := strings.Cut(condition, "=")
		value := props[key]
		if flag, err := strconv.ParseBool(value); err == nil {
			value = strconv.FormatBool(flag)
		}
		return value != "" && (!exact || strings.EqualFold(value, want))
	}
	used := c.usedParts()
	used["sigv4"] = used["rest"] && (holds("rest.sigv4-enabled=true") || holds("rest.auth.type=sigv4"))
	for _, at := range n.get("properties").leaves() {
		rule, known := catalogPropertyOf(at.key)
		switch key, value := at.key, props[at.key]; {
		case at.kind != scalar:
		case !known:
			d.fail(at, "%s", unknownProperty(key))
		case value == "": // as from a variable that only some environments set
		case !used[rule.part] && c.Catalog.Type != "":
			d.fail(at, "%s", unusedParts[rule.part])
		case rule.valid != nil && !rule.valid.accepts(value):
			d.fail(at, "the value cannot be used; %s", rule.valid.remedy)
		default:
			if ofValue, ok := catalogValues[key+"="+strings.ToLower(value)]; ok {
				rule = ofValue
			}
			if len(rule.needs) > 0 && !slices.ContainsFunc(rule.needs, holds) {
				d.fail(at, "has no effect without %s; set that too, or remove it", strings.Join(rule.needs, " or "))
			} else if i := slices.IndexFunc(rule.excludes, holds); i >= 0 {
				d.fail(at, "cannot take effect beside %s; remove one of the two", rule.excludes[i])
			}
		}
	}
}

func catalogPropertyOf(key string) (catalogProperty, bool) {
	for prefix, rule := range catalogProperties {
		if strings.HasSuffix(prefix, ".") && strings.HasPrefix(key, prefix) {
			return rule, true
		}
	}
	rule, known := catalogProperties[key]
	return rule, known
}

func unknownProperty(key string) string {
	if key == "uri" || key == "warehouse" || key == "type" {
		return "is not a property here; write it as catalog." + key
	}
	names := slices.Sorted(maps.Keys(catalogProperties))
	if best, near := misspelt(key, names); near {
		return "unknown property; did you mean " + strconv.Quote(best) + "?"
	}
	best, _ := Nearest(key, names)
	return "ingest has no such property, so it would have no effect; remove it. The nearest is " + strconv.Quote(best) +
		", and docs/catalogs.md lists them all"
}

// usedParts returns the keys of unusedParts that the config can put to use.
func (c *Config) usedParts() map[string]bool {
	used := map[string]bool{c.Catalog.Type: true, "postgres": strings.HasPrefix(strings.ToLower(c.Catalog.URI), "postgres")}
	locations := []string{c.Catalog.Warehouse}
	for _, t := range slices.Concat(c.Tables, c.Patterns) {
		locations = append(locations, t.Properties[table.WriteDataPathKey], t.Properties[table.WriteMetadataPathKey])
	}
	for store, schemes := range map[string][]string{"s3": {"s3"}, "gcs": {"gs", "gcs"}, "adls": {"abfs", "wasb"}} {
		// Without a warehouse of its own, only the catalog knows where tables are.
		used[store] = used["rest"] || c.Catalog.Warehouse == "" || slices.ContainsFunc(locations, func(location string) bool {
			scheme, _, isURL := strings.Cut(strings.ToLower(location), "://")
			return isURL && slices.ContainsFunc(schemes, func(s string) bool { return strings.HasPrefix(scheme, s) })
		})
	}
	used["aws"] = used["s3"] || used["glue"]
	return used
}

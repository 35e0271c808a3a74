package config

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ingest/internal/iceberg/tableprop"
)

const (
	onREST = "{uri: 'https://h', properties: "
	onS3   = "{uri: 'sqlite:///c.db', warehouse: 's3://b/w', properties: "
)

func TestCatalogSettingsWithNoEffectAreRefused(t *testing.T) {
	for _, c := range [][2]string{
		{"{uri: 'https://h', name: lake}", "name: only tells apart sql catalogs"},
		{"{type: glue, name: lake}", "name: only tells apart sql catalogs"},
		{"{type: glue, uri: 'https://a', properties: {glue.endpoint: 'http://b'}}", "uri: is the same setting"},
		{"{properties: {warehouse: hunter2}}", "properties.warehouse: is not a property here"},
		{"{properties: {s3.endpoint: 'http://hunter2'}}", "properties.s3.endpoint: the warehouse is not on S3"},
		{"{properties: {client.region: hunter2}}", "properties.client.region: neither"},
		{"{properties: {jdbc.password: hunter2}}", "properties.jdbc.password: only a Postgres"},
		{"{properties: {token: hunter2}}", "properties.token: only a rest"},
		{onS3 + "{gcs.jsonkey: hunter2}}", "properties.gcs.jsonkey: the warehouse is not on GCS"},
		{onS3 + "{s3: {acess-key-id: hunter2}}}", `properties.s3.acess-key-id: unknown property; did you mean "s3.access-key-id"?`},
		{onS3 + "{S3_ENDPOINT: hunter2}}", `properties.S3_ENDPOINT: unknown property; did you mean "s3.endpoint"?`},
		{onS3 + "{s3.sse.key: hunter2}}", "properties.s3.sse.key: has no effect without s3.sse.type=kms"},
		{onS3 + "{s3.sse.type: custom}}", "properties.s3.sse.type: the value cannot be used"},
		{onS3 + "{s3.session-token: hunter2}}", "properties.s3.session-token: has no effect without s3.access-key-id"},
		{onS3 + "{s3.delete-enabled: never}}", "properties.s3.delete-enabled: the value cannot be used; use true or false"},
		{onREST + "{s3.remote-signing-enabled: true}}", "properties.s3.remote-signing-enabled: ingest has no such property"},
		{onREST + "{glue.id: hunter2}}", "properties.glue.id: only a glue"},
		{onREST + "{rest.auth.type: google}}", "properties.rest.auth.type: the value cannot be used; use none or oauth2 or sigv4"},
		{onREST + "{rest.auth.type: OAuth2}}", "properties.rest.auth.type: has no effect without token or credential"},
		{onREST + "{rest.auth.type: none, token: hunter2}}", "properties.token: cannot take effect beside rest.auth.type=none"},
		{onREST + "{rest.signing-name: glue}}", "properties.rest.signing-name: only a rest catalog with SigV4"},
		{onREST + "{scope: hunter2}}", "properties.scope: has no effect without credential"},
		{onREST + "{gcs.keypath: k, gcs.jsonkey: hunter2}}", "properties.gcs.jsonkey: cannot take effect beside gcs.keypath"},
	} {
		block, want := c[0], c[1]
		got := problems(t, atTop+"catalog: "+block)
		require.True(t, strings.HasPrefix(got, "f.yaml:6: catalog."+want), "%s: %s", block, got)
		require.NotContains(t, got, "\n")
		require.NotContains(t, got, "hunter2")
	}
}

func TestCatalogSettingsThatTakeEffectLoad(t *testing.T) {
	for _, block := range []string{
		"{name: lake, uri: 'postgresql://h/d', properties: {jdbc.user: u, token: ''}}",
		"{type: glue, properties: {client.region: r, glue.id: 1, s3.delete-enabled: false}}",
		onS3 + "{s3.sse.type: KMS, s3.sse.key: k, s3.role-arn: a, client.assume-role.external-id: e}}",
		onREST + "{credential: c, scope: s, rest.auth.type: oauth2, header.X-A.b: c, adls.sas-token.acct: t}}",
		onREST + "{rest.auth.type: sigv4, rest.signing-name: glue, rest.access-key-id: a, rest.secret-access-key: b}}",
	} {
		parse(t, atTop+"catalog: "+block)
	}
	parse(t, inTable+"properties: {write.data.path: 's3a://b/data'}\ncatalog: {properties: {s3.region: r}}")
}

func TestTablePropertiesWithNoEffectAreRefused(t *testing.T) {
	for properties, want := range map[string]string{
		"write.target-file-size-bytes: 512MB":                                         "use a whole number of 1 or more",
		"write: {parquet: {page-size-bytes: 999999999999}}":                           "from 1 to 268435456",
		"write.metadata.metrics.column.email: hunter2":                                "use none, counts",
		"write.parquet.compression-codec: hunter2":                                    "set it to zstd",
		"write.parquet.compression-level: 23":                                         "from -7 to 22",
		"write.parquet.compression-codec: snappy, write.parquet.compression-level: 3": "only zstd, gzip and brotli",
		"history.expire.min-snapshots-to-keep: '1,000'":                               "use a whole number",
		"gc.enabled: yes":                      "use true or false",
		"gc.enable: false":                     `did you mean "gc.enabled"?`,
		"write.parquet.compresion_codec: gzip": `did you mean "write.parquet.compression-codec"?`,
		"format-version: 3":                    "format_version",
		"encryption.key-id: hunter2":           "cannot encrypt",
		"ingest.offsets: hunter2":              "its own state",
	} {
		got := problems(t, inTable+"properties: {"+properties+"}")
		require.Regexp(t, `^f.yaml:6: tables\[0\].properties.\S+: .*`+regexp.QuoteMeta(want)+`.*$`, got)
		require.NotContains(t, got, "hunter2")
	}
	others := "owner: me, cdc.enabled: x, write.orc.compression-codec: zlib, write.delete.parquet.compression-codec: x, format-version: 2"
	require.Len(t, parse(t, inTable+"properties: {"+others+"}").Tables[0].Properties, 5)
}

func TestDocsNameEveryProperty(t *testing.T) {
	docs := read(t, "docs/catalogs.md")
	awsKey := regexp.MustCompile(`^(s3|glue|rest|client)\.(region|role-arn|access-key-id|secret-access-key|session-token)$`)
	for key := range catalogProperties {
		require.Contains(t, docs, "`"+strings.TrimSuffix(awsKey.ReplaceAllString(key, "$2"), "."))
	}
	docs = read(t, "docs/files.md") + read(t, "docs/maintenance.md")
	for _, key := range tableprop.Known() {
		require.Contains(t, docs, "`"+key)
	}
}

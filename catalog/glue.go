package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/glue"
	"github.com/aws/aws-sdk-go-v2/service/glue/types"
	"github.com/aws/smithy-go"

	"ingest/internal/storage"
)

const glueTimeout = time.Minute

// glueRegistry keeps pointers in the parameters of AWS Glue tables.
type glueRegistry struct {
	files     *storage.Store
	endpoint  string
	region    string // if the properties name it
	catalogID *string
	client    atomic.Pointer[glue.Client]
}

func openGlue(cfg Config, files *storage.Store) (service, error) {
	r := &glueRegistry{files: files, endpoint: cmp.Or(cfg.Properties["glue.endpoint"], cfg.URI)}
	r.region = cmp.Or(cfg.Properties["glue.region"], cfg.Properties["client.region"])
	if id := cfg.Properties["glue.id"]; id != "" {
		r.catalogID = &id
	}
	if _, err := storage.ParseEndpoint(r.endpoint); err != nil && r.endpoint != "" {
		return nil, fmt.Errorf("uri: %w, or leave it out for AWS's own", err)
	}
	m := &metastore{registry: r, files: files, parse: parserFor(cfg)}
	if cfg.Warehouse != "" {
		var err error
		if m.warehouse, _, err = storage.Root(cfg.Warehouse); err != nil {
			return nil, fmt.Errorf("warehouse: %w", err)
		}
	}
	return m, nil
}

func (r *glueRegistry) address() string {
	return fmt.Sprintf("glue %s %s %s", r.endpoint, r.region, aws.ToString(r.catalogID))
}

func (r *glueRegistry) connect(ctx context.Context) (*glue.Client, error) {
	if client := r.client.Load(); client != nil {
		return client, nil
	}
	cfg, err := r.files.AWS(ctx, "glue")
	if err != nil {
		return nil, err
	}
	if cfg.Region == "" {
		return nil, refused(errors.New("no AWS region; set the property glue.region"))
	}
	r.client.Store(glue.NewFromConfig(cfg, func(o *glue.Options) {
		// No SDK retries: if an update succeeded but its response was lost, the retry would report a conflict.
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		if r.endpoint != "" {
			o.BaseEndpoint = &r.endpoint
		}
	}))
	return r.client.Load(), nil
}

// glueMethod is a method of the client, such as (*glue.Client).GetTable.
type glueMethod[In, Out any] func(*glue.Client, context.Context, *In, ...func(*glue.Options)) (*Out, error)

func callGlue[In, Out any](ctx context.Context, r *glueRegistry, method glueMethod[In, Out], in *In) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, glueTimeout)
	defer cancel()
	client, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	out, err := method(client, ctx, in)
	// Glue answers nearly everything with HTTP 400, throttling too: only the code counts.
	if code := glueCode(err); code == "InvalidInputException" || code == "ValidationException" {
		err = refused(err)
	}
	return out, r.files.Redact(err)
}

const (
	glueMissing = "EntityNotFoundException"
	glueExists  = "AlreadyExistsException"
)

func glueCode(err error) string {
	if e, ok := errors.AsType[smithy.APIError](err); ok {
		return e.ErrorCode()
	}
	return ""
}

func (r *glueRegistry) ping(ctx context.Context) error {
	_, err := callGlue(ctx, r, (*glue.Client).GetDatabases, &glue.GetDatabasesInput{CatalogId: r.catalogID, MaxResults: new(int32(1))})
	return err
}

func (r *glueRegistry) namespaces(ctx context.Context, parent []string) (names []string, err error) {
	in := &glue.GetDatabasesInput{CatalogId: r.catalogID}
	for more := len(parent) == 0; more; more = aws.ToString(in.NextToken) != "" {
		page, err := callGlue(ctx, r, (*glue.Client).GetDatabases, in)
		if err != nil {
			return nil, err
		}
		for _, database := range page.DatabaseList {
			names = append(names, aws.ToString(database.Name))
		}
		in.NextToken = page.NextToken
	}
	return names, nil
}

func (r *glueRegistry) tables(ctx context.Context, namespace []string) (names []string, err error) {
	in := &glue.GetTablesInput{CatalogId: r.catalogID, DatabaseName: new(strings.Join(namespace, "."))}
	for more := len(namespace) == 1; more; more = aws.ToString(in.NextToken) != "" {
		page, err := callGlue(ctx, r, (*glue.Client).GetTables, in)
		if glueCode(err) == glueMissing {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, t := range page.TableList {
			names = append(names, aws.ToString(t.Name))
		}
		in.NextToken = page.NextToken
	}
	return names, nil
}

func (r *glueRegistry) close() error { return nil }

func (r *glueRegistry) get(ctx context.Context, id identifier) (pointer, error) {
	if len(id.levels) > 1 {
		return pointer{}, refused(errors.New("there are no nested namespaces in Glue; write the name as DATABASE.TABLE"))
	}
	in := &glue.GetTableInput{CatalogId: r.catalogID, DatabaseName: &id.levels[0], Name: &id.name}
	out, err := callGlue(ctx, r, (*glue.Client).GetTable, in)
	if glueCode(err) == glueMissing {
		return pointer{}, ErrNoTable
	} else if err != nil {
		return pointer{}, err
	}
	if t := out.Table; t != nil && strings.EqualFold(t.Parameters["table_type"], "iceberg") && t.Parameters["metadata_location"] != "" {
		return pointer{location: t.Parameters["metadata_location"], record: t}, nil
	}
	return pointer{}, errNotIceberg
}

func (r *glueRegistry) makeNamespace(ctx context.Context, id identifier) (string, error) {
	out, err := callGlue(ctx, r, (*glue.Client).GetDatabase, &glue.GetDatabaseInput{CatalogId: r.catalogID, Name: &id.levels[0]})
	if err == nil && out.Database != nil {
		return aws.ToString(out.Database.LocationUri), nil
	}
	if glueCode(err) == glueMissing {
		in := &glue.CreateDatabaseInput{CatalogId: r.catalogID, DatabaseInput: &types.DatabaseInput{Name: &id.levels[0]}}
		_, err = callGlue(ctx, r, (*glue.Client).CreateDatabase, in)
	}
	if glueCode(err) == glueExists {
		return "", nil
	}
	return "", err
}

func (r *glueRegistry) insert(ctx context.Context, id identifier, next *version) error {
	in := &glue.CreateTableInput{CatalogId: r.catalogID, DatabaseName: &id.levels[0], TableInput: glueTable(id, &types.Table{}, next)}
	_, err := callGlue(ctx, r, (*glue.Client).CreateTable, in)
	if glueCode(err) == glueExists {
		return errExists
	}
	return err
}

func (r *glueRegistry) swap(ctx context.Context, id identifier, old pointer, next *version) error {
	current := old.record.(*types.Table)
	if aws.ToString(current.VersionId) == "" {
		return refused(errors.New("this Glue service gives no table version, so a commit could overwrite another"))
	}
	_, err := callGlue(ctx, r, (*glue.Client).UpdateTable, &glue.UpdateTableInput{
		CatalogId: r.catalogID, DatabaseName: &id.levels[0], TableInput: glueTable(id, current, next),
		VersionId: current.VersionId,
		// Glue caps a table's versions, and frequent commits would reach the cap.
		SkipArchive: new(true),
	})
	switch glueCode(err) {
	case "ConcurrentModificationException", "VersionMismatchException":
		return errOvertaken
	case glueMissing:
		return ErrNoTable
	}
	return err
}

// glueTable returns the Glue entry current, changed to point at the metadata file
// next. An update replaces the whole entry, so what users added to it is carried over.
func glueTable(id identifier, current *types.Table, next *version) *types.TableInput {
	params := map[string]string{}
	maps.Copy(params, current.Parameters)
	if previous := params["metadata_location"]; previous != "" {
		params["previous_metadata_location"] = previous
	}
	params["table_type"], params["metadata_location"] = "ICEBERG", next.location

	var descriptor types.StorageDescriptor
	if current.StorageDescriptor != nil {
		descriptor = *current.StorageDescriptor
	}
	comments := map[string]*string{}
	for _, c := range descriptor.Columns {
		comments[strings.ToLower(aws.ToString(c.Name))] = c.Comment
	}
	descriptor.Location, descriptor.Columns = new(next.meta.Location()), nil
	for _, f := range next.meta.CurrentSchema().Fields() {
		// The columns are only for display, so they are cut to Glue's limits rather than refused.
		name := fmt.Sprintf("%.255s", strings.Join(strings.Fields(f.Name), " "))
		c := types.Column{
			Name:    new(cmp.Or(name, "_")),
			Type:    new(fmt.Sprintf("%.131072s", hiveType(f.Type))),
			Comment: comments[strings.ToLower(f.Name)],
			Parameters: map[string]string{
				"iceberg.field.id":       strconv.Itoa(f.ID),
				"iceberg.field.optional": strconv.FormatBool(!f.Required),
				"iceberg.field.current":  "true",
			},
		}
		if f.Doc != "" {
			// Glue takes one line of 255 characters.
			c.Comment = new(fmt.Sprintf("%.255s", strings.Join(strings.Fields(f.Doc), " ")))
		}
		descriptor.Columns = append(descriptor.Columns, c)
	}
	return &types.TableInput{
		Name: &id.name, TableType: new("EXTERNAL_TABLE"), Parameters: params, StorageDescriptor: &descriptor,
		Description: current.Description, Owner: current.Owner, Retention: current.Retention,
	}
}

// hiveType is for display: engines take the schema from the metadata file.
func hiveType(typ iceberg.Type) string {
	switch t := typ.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Float32Type, iceberg.Float64Type, iceberg.DateType:
		return t.String()
	case iceberg.Int64Type:
		return "bigint"
	case iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return "timestamp"
	case iceberg.BinaryType, iceberg.FixedType:
		return "binary"
	case iceberg.DecimalType:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision(), t.Scale())
	case *iceberg.ListType:
		return "array<" + hiveType(t.Element) + ">"
	case *iceberg.MapType:
		return "map<" + hiveType(t.KeyType) + "," + hiveType(t.ValueType) + ">"
	case *iceberg.StructType:
		fields := make([]string, len(t.FieldList))
		for i, f := range t.FieldList {
			fields[i] = f.Name + ":" + hiveType(f.Type)
		}
		return "struct<" + strings.Join(fields, ",") + ">"
	}
	return "string"
}

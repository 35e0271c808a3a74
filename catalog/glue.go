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
	m := &metastore{registry: r, files: files}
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

func (r *glueRegistry) do(ctx context.Context, op func(context.Context, *glue.Client) error) error {
	ctx, cancel := context.WithTimeout(ctx, glueTimeout)
	defer cancel()
	client := r.client.Load()
	if client == nil {
		cfg, err := r.files.AWS(ctx, "glue")
		if err != nil {
			return err
		}
		if cfg.Region == "" {
			return refused(errors.New("no AWS region; set the property glue.region"))
		}
		client = glue.NewFromConfig(cfg, func(o *glue.Options) {
			// No SDK retries: if an update succeeded but its response was lost, the retry would report a conflict.
			o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
			if r.endpoint != "" {
				o.BaseEndpoint = &r.endpoint
			}
		})
		r.client.Store(client)
	}
	err := r.files.Redact(op(ctx, client))
	// Glue answers nearly everything with HTTP 400, throttling too: only the code counts.
	if code := glueCode(err); code == "InvalidInputException" || code == "ValidationException" {
		return refused(err)
	}
	return err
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
	return r.do(ctx, func(ctx context.Context, c *glue.Client) error {
		_, err := c.GetDatabases(ctx, &glue.GetDatabasesInput{CatalogId: r.catalogID, MaxResults: new(int32(1))})
		return err
	})
}

func (r *glueRegistry) close() error { return nil }

func (r *glueRegistry) get(ctx context.Context, id identifier) (pointer, error) {
	if len(id.levels) > 1 {
		return pointer{}, refused(errors.New("there are no nested namespaces in Glue; write the name as DATABASE.TABLE"))
	}
	var out *glue.GetTableOutput
	err := r.do(ctx, func(ctx context.Context, c *glue.Client) (err error) {
		out, err = c.GetTable(ctx, &glue.GetTableInput{CatalogId: r.catalogID, DatabaseName: &id.levels[0], Name: &id.name})
		return err
	})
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

func (r *glueRegistry) makeNamespace(ctx context.Context, id identifier) (location string, err error) {
	err = r.do(ctx, func(ctx context.Context, c *glue.Client) error {
		out, err := c.GetDatabase(ctx, &glue.GetDatabaseInput{CatalogId: r.catalogID, Name: &id.levels[0]})
		if err == nil && out.Database != nil {
			location = aws.ToString(out.Database.LocationUri)
		}
		if glueCode(err) == glueMissing {
			_, err = c.CreateDatabase(ctx, &glue.CreateDatabaseInput{
				CatalogId: r.catalogID, DatabaseInput: &types.DatabaseInput{Name: &id.levels[0]},
			})
		}
		if glueCode(err) == glueExists {
			return nil
		}
		return err
	})
	return location, err
}

func (r *glueRegistry) insert(ctx context.Context, id identifier, next *version) error {
	err := r.do(ctx, func(ctx context.Context, c *glue.Client) error {
		_, err := c.CreateTable(ctx, &glue.CreateTableInput{
			CatalogId: r.catalogID, DatabaseName: &id.levels[0], TableInput: glueTable(id, &types.Table{}, next),
		})
		return err
	})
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
	err := r.do(ctx, func(ctx context.Context, c *glue.Client) error {
		_, err := c.UpdateTable(ctx, &glue.UpdateTableInput{
			CatalogId: r.catalogID, DatabaseName: &id.levels[0], TableInput: glueTable(id, current, next),
			VersionId: current.VersionId,
			// Glue caps a table's versions, and frequent commits would reach the cap.
			SkipArchive: new(true),
		})
		return err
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

package catalog

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/glue"
)

// lister lists the namespaces and tables directly inside a namespace, which need not exist.
type lister interface {
	namespaces(ctx context.Context, parent []string) ([]string, error)
	tables(ctx context.Context, namespace []string) ([]string, error)
}

// Namespaces returns, sorted, the last level of each namespace directly inside
// parent. An empty parent is the top of the catalog.
func (c *Catalog) Namespaces(ctx context.Context, parent string) ([]string, error) {
	return list(ctx, parent, c.service.namespaces)
}

// Tables returns, sorted, the names of a namespace's tables, without the namespace.
func (c *Catalog) Tables(ctx context.Context, namespace string) ([]string, error) {
	return list(ctx, namespace, c.service.tables)
}

func list(ctx context.Context, namespace string, children func(context.Context, []string) ([]string, error)) ([]string, error) {
	names, err := children(ctx, strings.FieldsFunc(namespace, func(r rune) bool { return r == '.' }))
	if err != nil && !errors.Is(err, ErrNoTable) {
		return nil, fmt.Errorf("catalog: list namespace %q: %w", namespace, err)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (m *metastore) namespaces(ctx context.Context, parent []string) ([]string, error) {
	return m.registry.namespaces(ctx, parent)
}

func (m *metastore) tables(ctx context.Context, namespace []string) ([]string, error) {
	return m.registry.tables(ctx, namespace)
}

func (r *sqlRegistry) namespaces(ctx context.Context, parent []string) (children []string, err error) {
	all, err := r.column(ctx, `SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1
		UNION SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1`, r.name)
	for _, namespace := range all {
		if levels := strings.Split(namespace, "."); len(levels) > len(parent) && slices.Equal(levels[:len(parent)], parent) {
			children = append(children, levels[len(parent)])
		}
	}
	return children, err
}

func (r *sqlRegistry) tables(ctx context.Context, namespace []string) ([]string, error) {
	return r.column(ctx, `SELECT table_name FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2`,
		r.name, strings.Join(namespace, "."))
}

func (r *sqlRegistry) column(ctx context.Context, query string, args ...any) (values []string, err error) {
	err = r.do(ctx, false, func(ctx context.Context, l *sqlLayout) error {
		rows, err := l.db.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var value string
			if err := rows.Scan(&value); err != nil {
				return err
			}
			values = append(values, value)
		}
		return rows.Err()
	})
	return values, err
}

func (r *glueRegistry) namespaces(ctx context.Context, parent []string) (names []string, err error) {
	if len(parent) > 0 {
		return nil, nil
	}
	err = r.do(ctx, func(ctx context.Context, c *glue.Client) error {
		for pages := glue.NewGetDatabasesPaginator(c, &glue.GetDatabasesInput{CatalogId: r.catalogID}); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, database := range page.DatabaseList {
				names = append(names, aws.ToString(database.Name))
			}
		}
		return nil
	})
	return names, err
}

func (r *glueRegistry) tables(ctx context.Context, namespace []string) (names []string, err error) {
	if len(namespace) != 1 {
		return nil, nil
	}
	err = r.do(ctx, func(ctx context.Context, c *glue.Client) error {
		input := &glue.GetTablesInput{CatalogId: r.catalogID, DatabaseName: &namespace[0]}
		for pages := glue.NewGetTablesPaginator(c, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, t := range page.TableList {
				names = append(names, aws.ToString(t.Name))
			}
		}
		return nil
	})
	if glueCode(err) == glueMissing {
		return nil, nil
	}
	return names, err
}

func (c *restCatalog) namespaces(ctx context.Context, parent []string) ([]string, error) {
	s, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	query := ""
	if len(parent) > 0 {
		query = "parent=" + strings.TrimPrefix(s.namespaceURL(parent), s.namespaceURL(nil)) + "&"
	}
	return c.pages(ctx, s.root+"/namespaces?"+query)
}

func (c *restCatalog) tables(ctx context.Context, namespace []string) ([]string, error) {
	s, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	return c.pages(ctx, s.namespaceURL(namespace)+"/tables?")
}

// pages fetches every page of a listing and returns the names. address must end in "?" or "&", for the page token.
func (c *restCatalog) pages(ctx context.Context, address string) (names []string, err error) {
	for token := ""; ; {
		var page struct {
			Namespaces  [][]string
			Identifiers []struct{ Name string }
			Next        string `json:"next-page-token"`
		}
		if err := c.client.call(ctx, http.MethodGet, address+"pageToken="+url.QueryEscape(token), nil, &page); err != nil {
			return nil, classify(err)
		}
		for _, levels := range page.Namespaces {
			names = append(names, levels[max(0, len(levels)-1):]...)
		}
		for _, id := range page.Identifiers {
			names = append(names, id.Name)
		}
		if page.Next == "" || page.Next == token {
			return names, nil
		}
		token = page.Next
	}
}

package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

type postgres struct {
	db    *sql.DB
	where string
}

// newPostgres takes what follows the scheme's colon in a URI.
func newPostgres(rest string, props map[string]string) (database, error) {
	// The parsers' errors quote the URI, password and all.
	errURI := errors.New("the uri is not a valid Postgres URI; " +
		"write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, " +
		"and percent-encode signs such as @ / # % in the password")
	if !strings.HasPrefix(rest, "//") || misplacedPassword(rest[2:]) {
		return nil, errURI
	}
	cfg, err := pgx.ParseConfig("postgresql:" + rest)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("a file that the uri names: %w", e)
	} else if err != nil {
		return nil, errURI
	}
	cfg.User, cfg.Password = cmp.Or(props["jdbc.user"], cfg.User), cmp.Or(props["jdbc.password"], cfg.Password)
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, 10*time.Second)
	if schema, ok := cfg.RuntimeParams["currentSchema"]; ok { // JDBC's spelling
		delete(cfg.RuntimeParams, "currentSchema")
		cfg.RuntimeParams["search_path"] = schema
	}
	// Named prepared statements break behind PgBouncer and after ALTER TABLE.
	cfg.DefaultQueryExecMode = pgx.QueryExecModeExec
	db := stdlib.OpenDB(*cfg)
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	db.SetConnMaxIdleTime(time.Minute)
	return postgres{db, fmt.Sprintf("%s:%d/%s %s", cfg.Host, cfg.Port, cfg.Database, cfg.RuntimeParams["search_path"])}, nil
}

// misplacedPassword reports whether an unescaped / # ? or @ in the password would
// push part of it into the host or the database, which errors do name.
func misplacedPassword(address string) bool {
	at := strings.LastIndex(address, "@")
	if at < 0 {
		return false
	}
	if _, query, ok := strings.Cut(address[:at], "?"); ok {
		// An @ is legitimate in an option's value, as in ?user=me@host.
		return !strings.Contains(query, "=")
	}
	return strings.ContainsAny(address[:at], "/#@")
}

func (p postgres) address() string { return p.where }

func (p postgres) connect(context.Context, bool) (*sql.DB, error) { return p.db, nil }

func (postgres) hasTables() string {
	return `SELECT to_regclass('iceberg_tables') IS NOT NULL AND to_regclass('iceberg_namespace_properties') IS NOT NULL`
}

func (postgres) syncsInTurn() bool { return false }

func (postgres) explain(err error) error {
	// Class 22 is bad data, such as a name longer than its column.
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && strings.HasPrefix(e.Code, "22") {
		err = refused(err)
	}
	return fmt.Errorf("database: %w", err)
}

func (p postgres) close() error { return p.db.Close() }

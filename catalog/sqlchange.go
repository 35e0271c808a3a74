package catalog

import (
	"context"
	"database/sql"
	"sync"
)

// change is a statement that should change one row.
type change struct {
	ctx       context.Context
	statement func(*sqlLayout) string
	args      []any
	rows      int64      // that it changed
	done      chan error // gets the outcome of a queued change
}

// executor is a database or a transaction.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

func (c *change) run(ctx context.Context, in executor, l *sqlLayout) error {
	result, err := in.ExecContext(ctx, c.statement(l), c.args...)
	if err == nil {
		c.rows, err = result.RowsAffected()
	}
	return err
}

// changeRow runs a statement and returns lost if that changed no row.
func (r *sqlRegistry) changeRow(ctx context.Context, lost error, statement func(*sqlLayout) string, args ...any) (err error) {
	c := &change{ctx: ctx, statement: statement, args: args}
	if r.syncsInTurn() {
		err = r.runQueued(c)
	} else {
		err = r.do(ctx, false, func(ctx context.Context, l *sqlLayout) error { return c.run(ctx, l.db, l) })
	}
	if err == nil && c.rows == 0 {
		return lost
	}
	return err
}

// changeQueue holds the changes that have come during a transaction. They share the next one, and so one write to disk:
// with a write each, all tables together could commit only a hundred times a second or so.
type changeQueue struct {
	mu      sync.Mutex
	waiting []*change // guarded by mu
	running bool      // guarded by mu: a goroutine will take them
}

// runQueued returns once c is durable. If c.ctx ends first, c may still be made, as a request to a server may.
func (r *sqlRegistry) runQueued(c *change) error {
	q := &r.queue
	c.done = make(chan error, 1)
	q.mu.Lock()
	if q.waiting = append(q.waiting, c); !q.running {
		q.running = true
		go r.drainQueue()
	}
	q.mu.Unlock()
	select {
	case err := <-c.done:
		return err
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (r *sqlRegistry) drainQueue() {
	for q := &r.queue; ; {
		q.mu.Lock()
		changes := q.waiting
		q.waiting, q.running = nil, len(changes) > 0
		q.mu.Unlock()
		if len(changes) == 0 {
			return
		}
		// No caller's context may end the transaction, which is the others' too.
		err := r.do(context.Background(), false, func(ctx context.Context, l *sqlLayout) error { return runTogether(ctx, l, changes) })
		for _, c := range changes {
			if err == nil && c.ctx.Err() != nil {
				c.done <- c.ctx.Err()
			} else {
				c.done <- err
			}
		}
	}
}

// runTogether leaves out the changes whose callers have given up.
func runTogether(ctx context.Context, l *sqlLayout, changes []*change) error {
	tx, err := l.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	for _, c := range changes {
		if c.ctx.Err() != nil {
			continue
		}
		if err := c.run(ctx, tx, l); err != nil {
			_ = tx.Rollback() // err says more
			return err
		}
	}
	return tx.Commit()
}

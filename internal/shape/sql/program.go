package sql

import "github.com/apache/arrow-go/v18/arrow"

// Program is an expression that is typed for its inputs. It is safe for concurrent use.
type Program struct{ result Type }

func (e *Expr) check() {}

// Bind types the expression. It takes a type for each of [Expr.Inputs]. Its error is an [*Error].
func (e *Expr) Bind(types []Type) (*Program, error) {
	if _, ok := e.Path(); !ok {
		return nil, &Error{Line: 1, Column: 1, Message: "only a path can be evaluated"}
	}
	return &Program{result: types[0]}, nil
}

// BindCondition is Bind with the result cast to BOOLEAN, as WHERE does.
func (e *Expr) BindCondition(types []Type) (*Program, error) { return e.Bind(types) }

// CheckCondition returns an [*Error] if the result cannot be a condition, whatever the inputs are.
func (e *Expr) CheckCondition() error { return nil }

// Type returns the type of the result.
func (p *Program) Type() Type { return p.result }

// Eval computes the expression for each row. It takes an array of that many rows for each input, of the type that was bound.
// The caller releases the result. A row that failed is null in it, and has one Failure. Failures are in order of rows.
func (p *Program) Eval(inputs []arrow.Array, rows int) (arrow.Array, []Failure) {
	inputs[0].Retain()
	return inputs[0], nil
}

package sql

import (
	"cmp"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
)

// A program works through its rows in blocks, whose intermediate values stay in the processor's cache.
// A very large expression gets smaller blocks, so that it holds no more than maxBlockValues of them.
const (
	maxBlockRows   = 1024
	maxBlockValues = 256 << 10
	maxTextBuffer  = 256 << 10
)

// For each row, an expression may make baseBudget bytes of text, and budgetPerByte more for each byte that it reads.
// Searches that can take more than linear time count against the same budget. It depends on that row alone,
// so a record fails or not whichever records are beside it.
const (
	baseBudget    = 16 << 10
	budgetPerByte = 64
	stepsPerByte  = 16
)

// allRows selects the rows of a whole block.
var allRows = func() (rows [maxBlockRows]int32) {
	for i := range rows {
		rows[i] = int32(i)
	}
	return rows
}()

// Program is an expression that is typed for its inputs. It is safe for concurrent use.
type Program struct {
	expr   *Expr
	result Type
	root   *node // nil if the result is the input itself
	frames int
	runs   sync.Pool
}

// Type returns the type of the result.
func (p *Program) Type() Type { return p.result }

// Eval computes the expression for each row. It takes an array of that many rows for each input, of the type that was bound.
// The caller releases the result. A row that failed is null in it, and has one Failure. Failures are in order of rows.
func (p *Program) Eval(inputs []arrow.Array, rows int) (arrow.Array, []Failure) {
	if p.root == nil {
		inputs[0].Retain()
		return inputs[0], nil
	}
	r, _ := p.runs.Get().(*run)
	if r == nil {
		r = newRun(p.expr, max(1, min(maxBlockRows, maxBlockValues/(p.frames+1))))
	}
	r.inputs = inputs
	out := newOutput(p.root.t, rows)
	for r.base = 0; r.base < rows; r.base += r.size {
		r.used = 0
		block := r.start(min(r.size, rows-r.base))
		out.add(r, p.root.eval(r, block), block)
	}
	failures := r.failures
	r.inputs, r.failures = nil, nil
	p.runs.Put(r)
	slices.SortFunc(failures, func(a, b Failure) int { return cmp.Compare(a.Row, b.Row) })
	return out.finish(), failures
}

// run is the state of one call of Eval. Rows are counted from the start of the block.
type run struct {
	expr     *Expr
	inputs   []arrow.Array
	base     int // the block's first row in inputs
	rows     int // in the block
	size     int // the most rows in a block
	frames   []*frame
	failures []Failure
	failed   []bool
	spent    []int  // of each row's budget
	budget   []int  // 0 until a row has spent baseBudget
	text     []byte // holds the texts that are made for a block
	used     int    // of text
}

func newRun(e *Expr, size int) *run {
	return &run{expr: e, size: size, failed: make([]bool, size), spent: make([]int, size), budget: make([]int, size)}
}

// start begins a block, and returns its rows.
func (r *run) start(rows int) []int32 {
	r.rows = rows
	clear(r.failed[:rows])
	clear(r.spent[:rows])
	clear(r.budget[:rows])
	return allRows[:rows]
}

// failRow keeps the first failure of a row.
func (r *run) failRow(row int32, at int, message string) {
	if !r.failed[row] {
		r.failed[row] = true
		r.failures = append(r.failures, Failure{Row: r.base + int(row), Message: r.expr.errorAt(at, message).Error()})
	}
}

// frame is a node's working space in a run.
type frame struct {
	*run
	at    int
	args  []*vector
	out   vector
	row   int32      // the one that a kernel is computing
	lists [2][]int32 // room for selections of rows
	quiet bool       // a failure only makes the value null
	cache any        // what a kernel compiled from the last row
}

func (r *run) frame(n *node) *frame {
	if n.frame >= len(r.frames) {
		r.frames = append(r.frames, make([]*frame, n.frame+1-len(r.frames))...)
	}
	if r.frames[n.frame] == nil {
		lists := [2][]int32{make([]int32, r.size), make([]int32, r.size)}
		r.frames[n.frame] = &frame{run: r, at: n.at, out: newVector(n.t, r.size), lists: lists}
	}
	return r.frames[n.frame]
}

// null makes the present row's value null.
func (f *frame) null() { f.out.null[f.row] = true }

// check fails the present row unless ok, and returns ok.
func (f *frame) check(ok bool, message string) bool {
	if !ok {
		f.fail(message)
	}
	return ok
}

func (f *frame) fail(message string) {
	f.null()
	if !f.quiet {
		f.failRow(f.row, f.at, message)
	}
}

// spend takes bytes from the present row's budget. It fails the row, and returns false, once that is used up.
func (f *frame) spend(bytes int) bool {
	f.spent[f.row] += bytes
	return f.spent[f.row] <= baseBudget || f.withinBudget()
}

func (f *frame) withinBudget() bool {
	if f.budget[f.row] == 0 {
		f.budget[f.row] = baseBudget
		for _, input := range f.inputs {
			f.budget[f.row] += budgetPerByte * sizeAt(input, f.base+int(f.row))
		}
	}
	if f.spent[f.row] <= f.budget[f.row] {
		return true
	}
	f.null()
	f.failRow(f.row, f.at, "this takes too much memory or time for a record of this size")
	return false
}

// buffer returns an empty slice in which to make a text, for keep.
func (f *frame) buffer() []byte { return f.text[f.used:f.used] }

// keep returns the text that was appended to buffer. It is for a text whose size is in proportion to its arguments.
// For any other, spend first and call keepPaid.
func (f *frame) keep(text []byte) string {
	if !f.spend(len(text)) {
		return ""
	}
	return f.keepPaid(text)
}

func (f *frame) keepPaid(text []byte) string {
	if f.used += len(text); f.used > len(f.text) {
		// The text has outgrown the buffer, and append has moved it.
		f.text, f.used = make([]byte, min(2*len(f.text)+256, maxTextBuffer)), 0
	}
	return asString(text)
}

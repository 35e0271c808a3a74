// Command expressions evaluates SQL for interop/test_expressions.py, which compares the results with DuckDB's.
//
// It reads a request as JSON from standard input, and writes a line of JSON for each expression. Arrow data is in its stream format.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"ingest/internal/shape/sql"
)

type request struct {
	Rows        []byte   `json:"rows"`
	Expressions []string `json:"expressions"`
}

type answer struct {
	Refusal string `json:"refusal,omitempty"`
	Values  []byte `json:"values,omitempty"`
	Failed  []int  `json:"failed,omitempty"`
}

func main() {
	var req request
	check(json.NewDecoder(os.Stdin).Decode(&req))
	reader, err := ipc.NewReader(bytes.NewReader(req.Rows))
	check(err)
	rows, err := reader.Read()
	check(err)
	out := json.NewEncoder(os.Stdout)
	for _, text := range req.Expressions {
		check(out.Encode(evaluate(text, rows)))
	}
}

func evaluate(text string, rows arrow.RecordBatch) (a answer) {
	expr, err := sql.Parse(text)
	if err != nil {
		return answer{Refusal: err.Error()}
	}
	var inputs []arrow.Array
	var types []sql.Type
	for _, input := range expr.Inputs() {
		column := rows.Column(rows.Schema().FieldIndices(strings.ToLower(input.Path[0].Name))[0])
		within, err := sql.Within(input.Path[1:]).Bind([]sql.Type{{Arrow: column.DataType()}})
		check(err)
		part, _ := within.Eval([]arrow.Array{column}, column.Len())
		inputs, types = append(inputs, part), append(types, within.Type())
	}
	program, err := expr.Bind(types)
	if err != nil {
		return answer{Refusal: err.Error()}
	}
	if promised, ok := expr.Type(); ok && promised.String() != program.Type().String() {
		check(fmt.Errorf("%s is %s, though it was to be %s for any inputs", text, program.Type(), promised))
	}
	values, failures := program.Eval(inputs, int(rows.NumRows()))
	for _, failure := range failures {
		a.Failed = append(a.Failed, failure.Row)
	}
	var stream bytes.Buffer
	schema := arrow.NewSchema([]arrow.Field{{Name: "value", Type: program.Type().Arrow, Nullable: true}}, nil)
	writer := ipc.NewWriter(&stream, ipc.WithSchema(schema))
	check(writer.Write(array.NewRecordBatch(schema, []arrow.Array{values}, rows.NumRows())))
	check(writer.Close())
	a.Values = stream.Bytes()
	return a
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

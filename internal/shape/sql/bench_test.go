package sql

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"
)

func BenchmarkEval(b *testing.B) {
	ordinary := []string{
		"total > 0 AND type <> 'test'",
		"lower(email)", "round(total * qty, 2)", "epoch_ms(millis)", "CASE WHEN total > 100 THEN 'large' ELSE 'small' END", "type || '-' || qty",
	}
	for _, bench := range []struct {
		name  string
		rows  int
		texts []string
	}{
		{"filter and five columns", 4096, ordinary},
		{"filter and five columns of one row", 1, ordinary},
		{"sha256", 4096, []string{"sha256(lower(email))"}},
		{"time from text", 4096, []string{"date_trunc('day', ts)"}},
		{"number from text", 4096, []string{"price > 10"}},
		{"regexp", 4096, []string{"regexp_extract(email, '@(.*)', 1)"}},
		{"json", 4096, []string{"json_extract_string(extra, '$.b.c')"}},
	} {
		b.Run(bench.name, func(b *testing.B) {
			each := func(format string) (values []string) {
				for i := range bench.rows {
					values = append(values, fmt.Sprintf(format, i*7919%200))
				}
				return values
			}
			list := func(format string) string { return "[" + strings.Join(each(format), ",") + "]" }
			tb := table{
				"total": typed(arrow.PrimitiveTypes.Float64, list("%d.25")), "qty": ints(list("%d")), "millis": ints(list("1930000000%03d")),
				"type": texts(LooseText, each("order%d")...), "email": texts(LooseText, each("Some.Body%d@Example.com")...),
				"ts": texts(LooseText, each("2031-03-04T12:00:00.%03dZ")...), "price": texts(LooseText, each("%d.50")...),
				"extra": texts(JSONText, each(`{"a": [1, 2, 3], "b": {"c": "v%d"}}`)...),
			}
			var runs []func()
			for _, text := range bench.texts {
				e, err := Parse(text)
				require.NoError(b, err)
				p, inputs, rows, err := tb.bind(e)
				require.NoError(b, err)
				runs = append(runs, func() {
					if _, failures := p.Eval(inputs, rows); len(failures) > 0 {
						b.Fatal(failures[0])
					}
				})
			}
			for b.Loop() {
				for _, run := range runs {
					run()
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*bench.rows), "ns/row")
		})
	}
}

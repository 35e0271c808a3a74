package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

const address = "ada@example.com"

// holdsNoAddress demands that no column of these tables has the address, as text or as bytes.
func (r *rig) holdsNoAddress(tables ...string) {
	r.Helper()
	for _, table := range tables {
		rows := strings.Join(r.scan(table), "\n")
		require.NotContains(r, rows, address)
		require.NotContains(r, rows, base64.StdEncoding.EncodeToString([]byte(address)))
	}
}

func TestALetterHoldsAKeyAndHeadersOnlyIfRowsDo(t *testing.T) {
	r := newRig(t)
	send := func(id int, level string) {
		r.broker.Produce(&kgo.Record{
			Topic: "orders", Key: []byte(address), Headers: []kgo.RecordHeader{{Key: "from", Value: []byte(address)}},
			Value: fmt.Appendf(nil, `{"id":%d,"level":%s,"email":%q}`, id, level, address),
		})
	}
	send(0, `"high"`)
	send(1, `"high"`)
	send(2, "1")
	r.configure("orders, schema: {level: long}, drop: [email]")
	r.run(0, "run --until-caught-up")
	r.holdsNoAddress("shop.orders", "shop.orders_dlq")
	require.Contains(t, r.run(0, "dlq list").stdout, "(the key is withheld) (headers are withheld)")

	// Once rows are to hold the key, a replay takes it from Kafka, or leaves the letter.
	r.forget(0, 1)
	r.configure("orders, drop: [email, level], kafka_columns: [topic, partition, offset, timestamp, key]")
	require.Contains(t, r.run(0, "dlq replay").stdout, "1 replayed, 1 still bad\n  1 not_in_kafka")
	require.Contains(t, r.run(0, "scan --json").stdout, base64.StdEncoding.EncodeToString([]byte(address)))

	send(3, `{`)
	r.run(0, "run --until-caught-up")
	letters := r.run(0, "scan --json --table shop.orders_dlq").stdout
	require.Contains(t, letters, `"_kafka_key":"`+base64.StdEncoding.EncodeToString([]byte(address))+`","_kafka_headers":[]`)
}

func TestAKeyThatALetterLacksIsNotInItsError(t *testing.T) {
	r := newRig(t)
	r.send(`{"id":1}`)
	for _, value := range [][]byte{nil, []byte(`{"n":1}`)} {
		r.broker.Produce(&kgo.Record{Topic: "orders", Key: []byte(address), Value: value})
	}
	r.configure("orders, mode: upsert, key: id, drop: [email], on_error: dead_letter")
	require.Equal(t, 2, r.tables(r.run(0, "run --until-caught-up --json").stdout)[0].DeadLetters)
	r.holdsNoAddress("shop.orders_dlq")
}

func TestAMistypedDropStopsTheTableBeforeAnythingIsStored(t *testing.T) {
	r := newRig(t)
	const halt = `custmer.email.* under .drop. does not fit the records: they lack that field, and .*customer.email.* would be stored`
	r.send(fmt.Sprintf(`{"id":0,"customer":{"email":%q,"tier":1}}`, address))
	r.configure("orders, drop: [custmer.email]")
	require.Regexp(t, halt, r.run(1, "check").stdout)
	require.Regexp(t, halt, r.run(1, "run --until-caught-up").stderr)
	require.False(t, r.tables(r.run(0, "status --json").stdout)[0].Exists)

	// The same holds for a field that first comes when the table is running. Each remedy lifts the halt.
	r.configure("orders, drop: [customer.email, contcat]" + often)
	daemon := r.start("run")
	daemon.awaitRows(0, 1)
	r.send(fmt.Sprintf(`{"id":1,"contact":%q}`, address))
	daemon.awaitLog("table halted.*contcat")
	r.configure("orders, drop: [customer.email, contact, tier]" + often)
	daemon.signal(syscall.SIGHUP)
	daemon.awaitLog("table halted.*customer.tier")
	r.configure("orders, drop: [customer.email, contact, tier], unchecked_paths: tier" + often)
	daemon.signal(syscall.SIGHUP)
	daemon.await("the second row", func() bool { return r.tables(r.run(0, "status --json").stdout)[0].Rows == 2 })
	r.holdsNoAddress("shop.orders")
}

func TestARareDroppedFieldDoesNotHaltARestart(t *testing.T) {
	r := newRig(t)
	r.configure("orders, drop: [email]")
	r.send(fmt.Sprintf(`{"id":0,"email":%q}`, address), `{"id":1,"shop":{"email":"a@shop.example"}}`)
	r.run(0, "run --until-caught-up")
	r.send(`{"id":2,"shop":{"email":"a@shop.example"}}`)
	r.run(0, "run --until-caught-up")
	r.holds("shop.orders", 0, 3)
}

func TestAConditionThatCannotHoldDeletesNoKey(t *testing.T) {
	r := newRig(t)
	const upsert = "orders, mode: upsert, key: id"
	r.configure(upsert)
	r.send(`{"id":0,"region":"eu","total":7}`)
	r.run(0, "run --until-caught-up")
	r.send(`{"id":0,"region":"eu","total":8}`)
	for where, status := range map[string]int{"{region: {not: us}}": 2, "{region.not: us}": 1, "{total: '>5'}": 1} {
		r.configure(upsert + ", where: " + where)
		require.Contains(t, r.run(status, "run --until-caught-up").stderr, "`where`", where)
	}
	r.configure(upsert)
	r.holds("shop.orders", 0, 1)
}

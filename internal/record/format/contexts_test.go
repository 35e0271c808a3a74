package format

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"ingest/internal/record"
)

func TestEachTopicGetsTheSchemaOfItsOwnContext(t *testing.T) {
	r := srfake.New()
	t.Cleanup(r.Close)
	avro := func(name, field, typ string) string {
		return `{"type":"record","name":"` + name + `","fields":[{"name":"` + field + `","type":"` + typ + `"}]}`
	}
	var records []*record.Record
	for topic, context := range map[string]string{"home": "", "eu": ":.eu:", "us": ":.us:"} {
		r.SeedSchema(context+"part", 1, 3, sr.Schema{Schema: avro("Part", topic, "int")})
		references := []sr.SchemaReference{{Name: "Part", Subject: "part", Version: 1}}
		r.SeedSchema(context+topic+"-value", 1, 1, sr.Schema{Schema: avro("Value", topic, "Part"), References: references})
		r.SeedSchema(context+topic+"-key", 1, 2, sr.Schema{Schema: avro("Key", topic, "int")})
	}
	for _, topic := range []string{"eu", "us", "home", "unregistered"} {
		records = append(records, &record.Record{Topic: topic, Key: []byte(prefixed(2, "\x02")), Value: []byte(prefixed(1, "\x0e"))})
	}
	const home = `{"eu":null,"us":null,"home":{"home":7},"_kafka_key":"{\"home\":1}"}`
	require.Equal(t, []string{
		`{"eu":{"eu":7},"us":null,"home":null,"_kafka_key":"{\"eu\":1}"}`,
		`{"eu":null,"us":{"us":7},"home":null,"_kafka_key":"{\"us\":1}"}`, home, home,
	}, outcomes(t, tableWith(t, r, "format: avro, key_format: avro"), records...))

	inEurope := tableWith(t, r, "format: avro")
	inEurope.Registry.URLs[0] += "/contexts/.eu"
	require.Equal(t, []string{`{"eu":{"eu":7}}`}, outcomes(t, inEurope, records[3]))
}

// With another naming strategy, a schema's subject is not named after the topic.
func TestARegistryThatFindsNoSchemaUnderTheTopicsSubject(t *testing.T) {
	r := seeded(t)
	r.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if request.URL.Query().Has("subject") {
			http.Error(w, `{"error_code":40403,"message":"Schema not found"}`, http.StatusNotFound)
		}
		return request.URL.Query().Has("subject")
	})
	require.Equal(t, []string{plainJSON}, outcomes(t, tableWith(t, r, "format: avro"), keyed(null, framedAvro)))
}

func TestMessageIndexesCountTheMessagesInTheText(t *testing.T) {
	const nested = `message A { int32 a = 1; } message B { int32 b = 1; }`
	const entry = `message MEntry { option map_entry = true; string key = 1; int32 value = 2; }`
	for _, c := range []struct{ outer, index, want string }{
		{`map<string, int32> m = 1; ` + nested, "\x00", `{"a":7}`},
		{`map<string, int32> m = 1; ` + nested, "\x02", `{"b":7}`},
		{`map<string, int32> m = 1; ` + nested, "\x04", `{"b":7}`},
		{`repeated MEntry m = 1; ` + entry + nested, "\x02", `{"a":7}`},
		{`repeated MEntry m = 1; ` + entry + nested, "\x00", `{"a":7}`},
	} {
		r := seeded(t)
		r.SeedSchema("t-value", 1, 9, sr.Schema{Schema: `syntax = "proto3"; message Outer { ` + c.outer + " }", Type: sr.TypeProtobuf})
		record := valued(prefixed(9, "\x04\x00"+c.index+"\x08\x07"))
		require.Equal(t, []string{c.want}, outcomes(t, tableWith(t, r, "format: protobuf"), record), c)
	}
}

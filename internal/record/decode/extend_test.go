package decode

import (
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
)

func TestExtend(t *testing.T) {
	headers, _ := KafkaField("headers")
	place := func(name, child string) iceberg.NestedField {
		return iceberg.NestedField{Name: name, Type: &iceberg.StructType{FieldList: []iceberg.NestedField{{Name: child, Type: iceberg.StringType{}}}}}
	}
	base, _ := Extend(nil, 0, []iceberg.NestedField{place("place", "city")})
	if _, changed := Extend(base, 10, []iceberg.NestedField{place("PLACE", "City")}); changed {
		t.Error("another letter case changed the schema")
	}
	extended, changed := Extend(base, 10, []iceberg.NestedField{place("Place", "zip"), headers})
	got, _ := iceberg.IndexNameByID(extended)
	const want = "map[1:place 2:place.city 11:place.zip 12:_kafka_headers 13:_kafka_headers.element 14:_kafka_headers.element.key 15:_kafka_headers.element.value]"
	if !changed || fmt.Sprint(got) != want || base.HighestFieldID() != 2 {
		t.Errorf("got %v, %v", got, changed)
	}
	if _, ok := KafkaField("value"); ok {
		t.Error("value is not a Kafka column")
	}
}

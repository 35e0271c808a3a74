package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConditionsThatCannotHoldAreRefused(t *testing.T) {
	for where, problem := range map[string]string{
		`{region: {not: us}}`:        "3: tables[0].where.region.not: reads like an operator",
		`{region: {$ne: us}}`:        "reads like an operator",
		`{region: {"not in": [us]}}`: "reads like an operator",
		`{total: {">=": 5}}`:         "reads like an operator",
		`{not: {region: us}}`:        "reads like an operator",
		`{region: "!= us"}`:          "reads like a comparison",
		`{_kafka_topic: a}`:          "is no field of a record's value",
		`{a: null, a.b: 1}`:          `cannot hold together with the condition on "a"`,
		`{a.b: 1, a: null}`:          `cannot hold together with the condition on "a.b"`,
		`{a.b: 1, A: {b: 2}}`:        `cannot hold together with the condition on "a.b"`,

		`{mail.in: 1, like: true, age: "<18"}`: "",
		`{a: null, a.b: null}`:                 "",
	} {
		text := "kafka: {brokers: k}\ntables:\n- {name: a.b, topics: t, mode: upsert, key: id, where: " + where + "}"
		if _, err := Parse("f", []byte(text), nil); problem == "" {
			require.NoError(t, err, where)
		} else {
			require.ErrorContains(t, err, problem, where)
		}
	}
}

package main

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"time"
)

var (
	kinds     = []string{"page_view", "page_view", "page_view", "search", "click", "click", "add_to_cart", "purchase"}
	countries = []string{"US", "US", "US", "DE", "GB", "FR", "BR", "IN", "JP", "CA", "ES", "PL"}
	cities    = []string{"New York", "Chicago", "München", "London", "Paris", "São Paulo", "Mumbai", "東京", "Toronto", "Kraków"}
	platforms = []string{"android", "ios", "windows", "macos", "linux"}
	browsers  = []string{"Chrome", "Chrome", "Safari", "Firefox", "Edge"}
	words     = []string{
		"garden", "kitchen", "running", "wireless", "cotton", "steel", "lamp", "shoes",
		"jacket", "kettle", "cable", "desk", "outdoor", "kids", "classic", "travel",
	}
	start = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
)

// event builds one record as a list of `"key":value` members, so that they can be shuffled.
type event struct {
	*rand.Rand
	text []byte
	ends []int
}

func (e *event) raw(s string) *event       { e.text = append(e.text, s...); return e }
func (e *event) num(n int) *event          { e.text = strconv.AppendInt(e.text, int64(n), 10); return e }
func (e *event) pick(from []string) *event { return e.raw(from[e.IntN(len(from))]) }
func (e *event) flag() *event              { return e.raw(strconv.FormatBool(e.IntN(4) == 0)) }
func (e *event) end()                      { e.ends = append(e.ends, len(e.text)) }

// skewed favours small numbers, as popular users and products do.
func (e *event) skewed(n int) int { return e.IntN(1 + e.IntN(n)) }

func (e *event) price() *event {
	cents := 99 + e.skewed(30_000)
	return e.num(cents / 100).raw(".").num(cents / 10 % 10).num(cents % 10)
}

func (e *event) hex(bits uint64, digits int) *event {
	for range digits {
		e.text = append(e.text, "0123456789abcdef"[bits&15])
		bits >>= 4
	}
	return e
}

func (e *event) head(id int) {
	e.raw(`"id":`).num(id).end()
	at := start.Add(time.Duration(id+e.IntN(2000)) * time.Millisecond)
	e.text = at.AppendFormat(e.raw(`"time":"`).text, "2006-01-02T15:04:05.000Z")
	e.raw(`"`).end()
}

func (e *event) narrow() {
	user := e.skewed(2_000_000)
	e.raw(`"trace":"`).hex(e.Uint64(), 16).hex(e.Uint64(), 16).raw(`"`).end()
	e.raw(`"kind":"`).pick(kinds).raw(`"`).end()
	e.raw(`"region":"region-`).num(e.IntN(24)).raw(`"`).end()
	e.raw(`"store":`).num(e.IntN(3000)).end()
	e.raw(`"customer":{"id":`).num(user).raw(`,"session":"`).hex(uint64(user)*0x9e3779b97f4a7c15, 16).
		raw(`","country":"`).raw(countries[user%len(countries)]).raw(`","city":"`).raw(cities[user%len(cities)]).
		raw(`","member":`).flag().raw(`}`).end()
	e.raw(`"device":{"platform":"`).pick(platforms).raw(`","browser":"`).pick(browsers).
		raw(`","ip":"10.`).num(e.IntN(256)).raw(".").num(e.IntN(256)).raw(".").num(e.IntN(256)).raw(`"}`).end()
	e.raw(`"url":"https://shop.example.com/`).pick(words).raw("/").pick(words).raw("-").num(e.skewed(50_000)).raw(`"`).end()
	if e.raw(`"query":`); e.IntN(4) == 0 {
		e.raw(`"`).pick(words).raw(` \"`).pick(words).raw(`\""`).end()
	} else {
		e.raw("null").end()
	}
	e.raw(`"latency_ms":`).num(5 + e.skewed(900)).end()
	e.raw(`"total":`).price().end()
	e.raw(`"items":[`)
	for i := range e.IntN(4) {
		if i > 0 {
			e.raw(",")
		}
		e.raw(`{"sku":"SKU-`).num(100_000 + e.skewed(50_000)).raw(`","quantity":`).num(1 + e.skewed(5)).raw(`,"price":`).price().raw("}")
	}
	e.raw("]").end()
	e.raw(`"tags":["`).pick(words).raw(`","`).pick(words).raw(`"]`).end()
}

func (e *event) unknown() {
	e.raw(`"debug":{"build":`).num(e.IntN(900)).raw(`,"flags":[`).flag().raw(",").flag().raw("]}").end()
	e.raw(`"experiment_`).num(e.IntN(20)).raw(`":"`).pick(words).raw(`"`).end()
}

func (e *event) wide() {
	for c := range 198 {
		switch e.raw(`"c`).num(c).raw(`":`); {
		case e.IntN(20) == 0:
			e.raw("null")
		case c%4 == 0:
			e.num(e.skewed(100_000))
		case c%4 == 1:
			e.price()
		case c%4 == 2:
			e.raw(`"`).pick(words).raw(`"`)
		default:
			e.flag()
		}
		e.end()
	}
}

func generate(shape string, count int, path string) error {
	if shape != "narrow" && shape != "shuffled" && shape != "wide" {
		return fmt.Errorf("shape %q is not narrow, shuffled or wide", shape)
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(file, 1<<20)
	e := &event{Rand: rand.New(rand.NewPCG(1, 2))}
	var members [][]byte
	var line []byte
	for id := range count {
		e.text, e.ends, members = e.text[:0], e.ends[:0], members[:0]
		e.head(id)
		if shape == "wide" {
			e.wide()
		} else {
			e.narrow()
		}
		if shape == "shuffled" {
			e.unknown()
		}
		from := 0
		for _, to := range e.ends {
			members, from = append(members, e.text[from:to]), to
		}
		if shape == "shuffled" {
			e.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		}
		line = append(line[:0], '{')
		for _, member := range members {
			line = append(append(line, member...), ',')
		}
		line = append(line[:len(line)-1], '}', '\n')
		if _, err := out.Write(line); err != nil {
			break // Flush reports it
		}
	}
	return errors.Join(out.Flush(), file.Close())
}

package routes

import "slices"

// Note is a row of a router's table: where one partition has the records of one route.
//
// A Note without a Topic only lists its table, or sets Created. Commands write only those, as they must not replace a
// running router's rows.
type Note struct {
	Route     string `json:"route"`
	Table     string `json:"table_name"`
	Topic     string `json:"topic"`
	TopicID   string `json:"topic_id"`
	Partition int32  `json:"partition"`
	// First is the offset of the first record that was routed to the table, and Next is one past that of the last.
	First int64 `json:"first_offset"`
	Next  int64 `json:"next_offset"`
	// Created says that the table has been seen to exist.
	Created bool `json:"created"`
	// Idle has some runs of offsets between First and Next with no record for the table, in order. Index.Add fills it in.
	//
	// A table that gets a record after months still stands at its old position until it commits. Meanwhile only this shows
	// that the offsets in between, which Kafka may have deleted, are no loss.
	Idle []Span `json:"idle"`
}

// Span is the offsets [First, Next).
type Span struct {
	First int64 `json:"first_offset"`
	Next  int64 `json:"next_offset"`
}

func (s Span) length() int64 { return s.Next - s.First }

// merge returns n with what the router has read next.
func (n Note) merge(more Note) Note {
	n.Created = n.Created || more.Created
	if more.First >= more.Next {
		return n
	} else if n.First >= n.Next {
		n.First, n.Next = more.First, more.First
	}
	n.Idle = slices.DeleteFunc(slices.Clone(n.Idle), func(s Span) bool { return s.First < more.Next && more.First < s.Next })
	if idle := (Span{n.Next, more.First}); idle.length() > 0 {
		// Each span that stays is twice as long as the next, so there are few. A table loses the span that it stands in only
		// if it commits nothing while half as many offsets again go by.
		n.Idle = append(slices.DeleteFunc(n.Idle, func(s Span) bool { return s.length()/2 < idle.length() }), idle)
	}
	n.First, n.Next = min(n.First, more.First), max(n.Next, more.Next)
	return n
}

// before returns what n says of the offsets before end. A router that was moved back reads the others again, perhaps under
// another config.
func (n Note) before(end int64) Note {
	n.First, n.Next = min(n.First, end), min(n.Next, end)
	n.Idle = slices.DeleteFunc(slices.Clone(n.Idle), func(s Span) bool { return s.Next > end })
	return n
}

// pending returns the first offset from own on that may have a record for the table, and false if the router has seen none.
func (n Note) pending(own int64) (int64, bool) {
	own = max(own, n.First)
	for _, s := range n.Idle {
		if s.First <= own && own < s.Next {
			own = s.Next
		}
	}
	return own, own < n.Next
}

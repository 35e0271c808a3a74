package deadletter

import "ingest/internal/record"

// A replay of a router's letters moves each into the dead letters of the tables that it now has a route to, where it has the
// reason Routed. The rules that go by a table's position do not hold for such a letter: the table's position may pass it though
// the table has never read it, and it is stored after that. So only a replay settles it.

// Routed is the reason of a letter that came from a router's dead letters, and the outcome of its receipt there.
const Routed = "routed"

// FromRouter reports whether the letter was moved here from a router's dead letters.
func (l Letter) FromRouter() bool { return l.reason == Routed }

// RoutedError returns the error of the letter that l becomes in a routed table. r is the record that it is made from. If that is
// l's own copy, the error keeps saying what was withheld from it.
func (l Letter) RoutedError(r *record.Record) string {
	message := "it was among the router's dead letters, and waits for `ingest dlq replay`"
	key, headers := l.Lacks()
	if key && r.Key == nil {
		message += noteKeyWithheld
	}
	if headers && len(r.Headers) == len(l.headers) {
		message += noteHeadersWithheld
	}
	return message
}

package decode

import (
	"errors"
	"strconv"
	"strings"
)

// Advise returns a refusal whose message is its cause, followed by what the user can do about it.
func Advise(reason Reason, cause, remedy string) *Refusal {
	return &Refusal{Reason: reason, Message: cause + "; " + remedy}
}

// Parts returns the two parts of the message. Not every refusal has a remedy.
func (r *Refusal) Parts() (cause, remedy string) {
	cause, remedy, _ = strings.Cut(r.Message, "; ")
	return cause, remedy
}

// AsRefusal returns the *Refusal in err, or nil.
func AsRefusal(err error) *Refusal {
	refusal, _ := errors.AsType[*Refusal](err)
	return refusal
}

// Or returns r with a further remedy.
func (r *Refusal) Or(remedy string) *Refusal { return Advise(r.Reason, r.Message, remedy) }

// Listed spells names for a message.
func Listed(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(Excerpt([]byte(name)))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

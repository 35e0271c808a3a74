package checkpoint

// Halt is an error after which going on would lose or corrupt data. It stops
// one table until a person acts. Any other error is retried.
type Halt struct {
	// Cause says what happened.
	Cause string
	// Remedy says what to do about it.
	Remedy string
	// Kind, if set, is the error that errors.Is finds in the halt, such as ErrNewer.
	Kind error
}

func (h *Halt) Error() string { return h.Cause + "; " + h.Remedy }

func (h *Halt) Unwrap() error { return h.Kind }

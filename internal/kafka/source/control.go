package source

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// Values of ControlCheck.State.
const (
	ControlOff       = "off"
	ControlUsable    = "usable"
	ControlCreatable = "creatable"
	ControlDenied    = "denied"
	ControlUnknown   = "unknown"
)

// ControlCheck says whether the control topic is usable, so that several members could share their commits.
type ControlCheck struct {
	Topic  string `json:"topic,omitempty"`
	State  string `json:"state"`
	Detail string `json:"detail"`
}

// CheckControl asks what this user may do with the control topic, and changes nothing.
func (c *Cluster) CheckControl(ctx context.Context) ControlCheck {
	name := c.cfg.ControlTopic
	if name == "" {
		return ControlCheck{State: ControlOff, Detail: "kafka.control_topic is off"}
	}
	is := func(state, format string, args ...any) ControlCheck {
		return ControlCheck{name, state, fmt.Sprintf("%q ", name) + fmt.Sprintf(format, args...)}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	meta, err := c.admin.Metadata(kadm.WithAuthorizedOps(ctx), name)
	topic := meta.Topics[name]
	// Old brokers list no rights at all.
	lacks := func(right kadm.ACLOperation) bool {
		return len(topic.AuthorizedOperations) > 0 && !slices.Contains(topic.AuthorizedOperations, right)
	}
	if err == nil {
		err = topic.Err
	}
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed), lacks(kadm.OpRead), lacks(kadm.OpWrite):
		return is(ControlDenied, "is closed to this user: grant it the ACLs Read and Write on that topic")
	case err == nil:
		return is(ControlUsable, "exists")
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		var tried kadm.CreateTopicResponses
		if tried, err = c.admin.ValidateCreateTopics(ctx, 1, int16(min(len(meta.Brokers), 3)), nil, name); err == nil {
			err = tried.Error()
		}
		if err == nil {
			return is(ControlCreatable, "does not exist, and would be created once a table has several members")
		} else if refusal, ok := errors.AsType[*kerr.Error](err); ok && !refusal.Retriable {
			return is(ControlDenied, "does not exist, and cannot be created (%s): create it, or grant this user the ACL Create on it",
				refusal.Message)
		}
	}
	return is(ControlUnknown, "could not be checked: %v", err)
}

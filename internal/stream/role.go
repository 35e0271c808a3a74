package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"ingest/internal/daemon/health"
	"ingest/internal/group"
	"ingest/internal/group/payload"
)

// groupState is what the commit stage knows of its consumer group and the control topic.
type groupState struct {
	joined bool // a rebalance has delivered roster
	roster group.Roster
	role   group.Role
	// recheckLetters says that dead letters may have been stored that this member does not know of.
	recheckLetters bool
	commits        bool // the last task that began is a commit

	listening  *listener // nil while the member is alone
	linkEvents <-chan linkEvent
	link       *group.Link  // nil while it is down
	payloadKey *payload.Key // comes with the link, unless this member is the committer
	refused    time.Time    // when a refused message was last logged
}

// applyRole brings the schedule, the listener, maintenance and reports in line with the member's role. Any event may have
// changed that role.
func (c *commitStage) applyRole(ctx context.Context, helpers *sync.WaitGroup) {
	c.member.SetInterval(c.ownInterval(), time.Now())
	schedule, shared := c.member.Schedule()
	c.pace.share(schedule, shared)
	if !c.joined {
		return
	}
	c.updateListener(ctx, helpers)

	role, why := c.member.Role()
	report := health.GroupReport{Role: string(role), Member: c.roster.Self, Committer: c.roster.Committer, Members: c.roster.Members}
	if why != nil {
		report.Reason = why.Error()
	}
	c.meter.SetGroup(report)
	if role != c.role {
		c.role, c.recheckLetters = role, true
		c.cfg.Maintain(role != group.Sender)
	}
	// Log only real changes: a new session usually rejoins the same group.
	if was := c.announced; report != was && (role != group.Alone || was.Members > 1) {
		if why != nil && !errors.Is(why, group.ErrOff) && !c.drained {
			c.cfg.Log.Warn("this member commits its own batches: the table stays exact, but gets more snapshots",
				"why", why, "members", report.Members)
		} else {
			c.cfg.Log.Info("the table's group has changed", "role", role, "members", report.Members, "committer", report.Committer)
		}
	}
	c.announced = report
}

func (c *commitStage) leaveRole() {
	c.pace.share(group.Schedule{}, false)
	c.meter.SetGroup(health.GroupReport{})
}

// ownInterval is the interval that this member would choose.
func (s *parts) ownInterval() time.Duration {
	if grace := s.cfg.Retention.FileGrace; grace > 0 {
		return min(s.pace.wanted(), grace/4) // or a batch's first files would be too old to commit
	}
	return s.pace.wanted()
}

package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"ingest/internal/kafka"
	"ingest/internal/retry"
)

const (
	// tick is how often the session looks for a reason to join again, and the shortest time between heartbeats.
	tick = 100 * time.Millisecond
	// joinGap is the least time between a rebalance and the next that this member asks for, so that tables which start, stop or
	// flush at about the same time share one. The end of a hand-over does not wait for it.
	joinGap = time.Second
	// joinPatience is longer than a rebalance takes while all members are alive.
	joinPatience = 3 * time.Second
)

// session is a Membership's conversation with the group's coordinator, in Kafka's classic group protocol. It belongs to the
// goroutine of stayJoined. franz-go's own group consumer does not fit: it would fetch, and it does not join while it revokes.
type session struct {
	client     *kgo.Client // its own, so that no slow request delays a heartbeat
	instanceID *string
	memberID   string
	generation int32
	answered   time.Time // when the coordinator last showed that it knows the member
}

func (s *session) disconnect() {
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
}

func (m *Membership) connect() (err error) {
	if m.session.client == nil {
		m.session.client, err = kgo.NewClient(append(m.options, kgo.RetryTimeout(m.cfg.SessionTimeout/3))...)
	}
	return err
}

// errNotAnswered reports an assignment that was made for other claims, as Kafka gives to a static member that has restarted.
var errNotAnswered = errors.New("the group's leader has not answered this member")

// stayJoined keeps the process in its group until the Membership is closed.
func (m *Membership) stayJoined() {
	s, delay := &m.session, retry.NewBackOff()
	s.answered = time.Now()
	for m.ctx.Err() == nil {
		joined, err := m.join()
		if err == nil {
			delay.Reset()
			err = m.heartbeat(joined)
		}
		if m.ctx.Err() != nil || err == nil || rebalancing(err) || errors.Is(err, kerr.MemberIDRequired) {
			continue
		}
		m.cfg.Log.Debug("joining the group again", "group", m.cfg.Group, "why", err)
		wait := min(delay.NextBackOff(), m.cfg.SessionTimeout/5, 2*time.Second)
		switch refusal, refused := errors.AsType[*kerr.Error](err); {
		case errors.Is(err, errNotAnswered):
		case errors.Is(err, kerr.UnknownMemberID):
			s.memberID = ""
			m.lose(errors.New("kafka: the group took this member's partitions away"), false)
		case errors.Is(err, kerr.FencedInstanceID):
			m.lose(m.duplicateError(), true)
			// To join is to fence the other process in turn, so let it work for a while.
			if wait = 0; retry.Sleep(m.ctx, min(m.cfg.SessionTimeout, 10*time.Second)) {
				s.memberID = ""
			}
		case errors.Is(err, kerr.UnknownServerError):
			m.failWaiting(m.explain(err)) // Kafka could not store the group, so no partition has moved
		case refused && !refusal.Retriable:
			m.lose(m.explain(err), true)
		default:
			s.disconnect() // the next client looks for the coordinator anew
			if s.memberID != "" {
				_ = m.beat() // a join may have timed out only because the coordinator waits for another member
			}
			if time.Since(s.answered) > m.cfg.SessionTimeout {
				m.lose(m.explain(err), true)
			}
		}
		retry.Sleep(m.ctx, wait)
	}
}

func rebalancing(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration)
}

func (m *Membership) explain(err error) error {
	switch {
	case errors.Is(err, kerr.InconsistentGroupProtocol):
		err = fmt.Errorf("%w; another program uses that group: choose another kafka.group", err)
	case errors.Is(err, kerr.UnknownServerError), errors.Is(err, kerr.GroupMaxSizeReached):
		err = fmt.Errorf("%w; if the group has too many members and tables, split them over several values of kafka.group", err)
	}
	return fmt.Errorf("kafka: join group %q: %w", m.cfg.Group, kafka.Explain(err))
}

// join takes part in one rebalance, and returns the claims that it made.
func (m *Membership) join() ([]claim, error) {
	if err := m.connect(); err != nil {
		return nil, err
	}
	defer m.startIfHeldUp()()
	s, asked := &m.session, claims{Name: m.cfg.InstanceID, Serial: rand.Uint64()}
	m.mu.Lock()
	m.alone, m.failure = false, nil
	asked.Tables, _ = m.claimTables(time.Now())
	m.mu.Unlock()

	var encoder deflater
	join, timeout := kmsg.NewPtrJoinGroupRequest(), int32(m.cfg.SessionTimeout.Milliseconds())
	join.Group, join.MemberID, join.InstanceID, join.ProtocolType = m.cfg.Group, s.memberID, s.instanceID, protocolType
	join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = timeout, timeout
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: protocolName, Metadata: encoder.encode(asked)}}
	joined, err := join.RequestWith(m.ctx, s.client)
	if err != nil {
		return nil, err
	}
	if err = kerr.ErrorForCode(joined.ErrorCode); err == nil || errors.Is(err, kerr.MemberIDRequired) {
		s.memberID, s.generation, s.answered = joined.MemberID, joined.Generation, time.Now()
		m.mu.Lock()
		m.name = cmp.Or(m.cfg.InstanceID, s.memberID)
		m.mu.Unlock()
	}
	if err != nil {
		return nil, err
	}

	sync := kmsg.NewPtrSyncGroupRequest()
	sync.Group, sync.MemberID, sync.InstanceID, sync.Generation = m.cfg.Group, s.memberID, s.instanceID, s.generation
	sync.ProtocolType, sync.Protocol = new(protocolType), new(protocolName)
	if joined.LeaderID == s.memberID && !joined.SkipAssignment {
		sync.GroupAssignment = lead(joined.Members, &encoder)
	}
	synced, err := sync.RequestWith(m.ctx, s.client)
	if err != nil {
		return nil, err
	} else if err := kerr.ErrorForCode(synced.ErrorCode); err != nil {
		return nil, err
	}
	answer, ok := decodeGrants(synced.MemberAssignment, asked)
	if s.answered = time.Now(); !ok {
		return nil, errNotAnswered
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.applyGrants(asked, answer)
	return asked.Tables, nil
}

// startIfHeldUp prepares for a join that takes long. Kafka waits for a dead member until its session ends, and that member may
// belong to an unrelated deployment. So after joinPatience, new tables start alone unless another member is known to run them.
// Should two members both do so, they read the same records until the join is done.
func (m *Membership) startIfHeldUp() (joinEnded func()) {
	m.mu.Lock()
	waiting := slices.ContainsFunc(slices.Collect(maps.Values(m.places)), func(p *place) bool { return p.grant == nil && p.Follows == 0 })
	m.mu.Unlock()
	if !waiting {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.cfg.SessionTimeout/5)
	defer cancel()
	described, err := Describe(ctx, m.admin, m.cfg.Group)
	if err != nil || described.Rebalancing || len(described.members) == 0 {
		return func() {}
	}
	others, ended := map[tableKey]bool{}, false
	for _, member := range described.members {
		for _, c := range member.Tables {
			others[c.Key] = true
		}
	}
	timer := time.AfterFunc(joinPatience, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if !ended {
			m.othersRun = others
			m.grantAllIfAlone()
		}
	})
	return func() {
		timer.Stop()
		m.mu.Lock()
		defer m.mu.Unlock()
		m.othersRun, ended = nil, true
	}
}

// lead makes the assignments of all members.
func lead(members []kmsg.JoinGroupResponseMember, encoder *deflater) []kmsg.SyncGroupRequestGroupAssignment {
	all := make([]claims, len(members))
	for i, member := range members {
		all[i], _ = decodeClaims(member.ProtocolMetadata) // a member whose claims cannot be read gets nothing
		all[i].Name = cmp.Or(all[i].Name, member.MemberID)
	}
	out := make([]kmsg.SyncGroupRequestGroupAssignment, len(members))
	for i, answer := range balance(all) {
		out[i].MemberID, out[i].MemberAssignment = members[i].MemberID, encoder.encode(answer)
	}
	return out
}

// heartbeat keeps the session alive. It returns nil when this member has a reason to join again.
func (m *Membership) heartbeat(joined []claim) error {
	began := time.Now()
	var every time.Duration
	var changed, released, flushing bool
	for retry.Sleep(m.ctx, tick) {
		m.mu.Lock()
		if m.unsettled {
			var tables []claim
			tables, flushing = m.claimTables(time.Now())
			differs, gaveUp := compareClaims(joined, tables)
			changed, released = changed || differs, gaveUp // a table that left and came back has lost its grant
			every = m.heartbeatInterval()
		}
		m.mu.Unlock()
		if released && !flushing || (changed || released) && time.Since(began) >= joinGap {
			return nil
		}
		if time.Since(m.session.answered) >= every-tick/2 {
			if err := m.beat(); err != nil {
				return err
			}
		}
	}
	return m.ctx.Err()
}

func (m *Membership) beat() error {
	if err := m.connect(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.cfg.SessionTimeout/2)
	defer cancel()
	s, request := &m.session, kmsg.NewPtrHeartbeatRequest()
	request.Group, request.MemberID, request.InstanceID, request.Generation = m.cfg.Group, s.memberID, s.instanceID, s.generation
	response, err := request.RequestWith(ctx, s.client)
	if err != nil {
		return err
	}
	if err = kerr.ErrorForCode(response.ErrorCode); err == nil || rebalancing(err) {
		s.answered = time.Now()
	}
	return err
}

// leave lets the others take over now, and not after the session timeout. A static member that has not joined thus removes
// its earlier run, which may have been killed.
func (m *Membership) leave(ctx context.Context) {
	s := &m.session
	if s.memberID == "" && s.instanceID == nil || m.connect() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID = m.cfg.Group, s.memberID
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: s.memberID, InstanceID: s.instanceID}}
	if _, err := request.RequestWith(ctx, s.client); err != nil {
		m.cfg.Log.Debug("cannot leave the group", "group", m.cfg.Group, "error", err)
	}
}

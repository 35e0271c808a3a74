package inspect

import (
	"context"

	"ingest/internal/daemon/health"
	"ingest/internal/kafka/source"
)

// Group says who runs a table, as Kafka describes it.
type Group struct {
	// Name is the consumer group that gets the table's offsets.
	Name string `json:"name"`
	// Members is empty while no daemon runs the table. It is nil if Kafka does not say.
	Members []health.MemberReport `json:"members"`
	// Committer names the member that commits for all, if one does.
	Committer   string `json:"committer,omitempty"`
	Rebalancing bool   `json:"rebalancing"`
	// Note says why the members are not known, or why each commits its own batches.
	Note string `json:"note,omitempty"`
}

func groupOf(ctx context.Context, kafka *source.Cluster, table, uuid string) *Group {
	found := kafka.Memberships(ctx, uuid)[0]
	if found.Err != nil {
		return &Group{Name: kafka.Group(table), Note: "its members are not known: " + found.Err.Error()}
	}
	g := &Group{Name: kafka.Group(table), Members: found.Members, Committer: found.Committer, Rebalancing: found.Rebalancing}
	if g.Rebalancing && len(g.Members) == 0 {
		g.Members, g.Note = nil, "its members are not known while Kafka rebalances them"
	}
	if len(g.Members) <= 1 {
		return g
	}
	// The group names a committer whether or not the others can reach it.
	switch control := kafka.CheckControl(ctx); control.State {
	case source.ControlOff:
		g.Committer, g.Note = "", "each member commits its own batches, as "+control.Detail
	case source.ControlDenied:
		g.Note = "its members may be committing their own batches, which `ingest doctor` would show: the control topic " + control.Detail
	}
	return g
}

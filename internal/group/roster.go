package group

// Roster is what a member knows of the members that run a table.
type Roster struct {
	// Self and Committer are instance IDs, or the member IDs of members that have none.
	Self, Committer string
	Members         int
	// Readers counts the members that get partitions.
	Readers int
}

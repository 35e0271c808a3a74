package group

import (
	"bytes"
	"compress/flate"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"io"
)

// A member's metadata in the group is a [claims], and its assignment a [grants]. Both are gob-encoded and deflated, because
// Kafka keeps those of all members in one record. A field may be added without a new protocolName only if members that ignore
// it still behave correctly.
const (
	// protocolType is not "consumer", so brokers and tools do not try to read the metadata.
	protocolType, protocolName = "ingest", "ingest-1"
	maxInflatedBytes           = 64 << 20
)

// tableKey stands for a table's UUID. So tables of one name in two warehouses do not share out their partitions.
type tableKey uint64

func keyOf(uuid string) tableKey { return tableKey(hashOf(uuid) >> 16) }

func hashOf(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

// claims is what a member says of itself when it joins.
type claims struct {
	// Name is empty for a member that goes by its member ID.
	Name string
	// Serial is new at each join. Kafka thus always rebalances, and an assignment made for earlier claims is recognised.
	Serial uint64
	Tables []claim
}

// claim says that a member runs a table.
type claim struct {
	Key tableKey
	// Seed is a hash of the table's name, by which its committer is chosen.
	Seed uint16
	// Follows is the router whose partitions the table reads. Such a table has no Counts and no Owned.
	Follows tableKey
	// Counts has the number of partitions of each of its topics.
	Counts map[string]int32
	// Owned are the partitions that the member may be reading, or has yet to flush.
	Owned partitionSet
	// Absent says that the member does not run this router now, and holds its partitions only for the tables that follow it.
	Absent bool
}

// grants is the leader's answer to a member's claims.
type grants struct {
	Serial uint64
	// Alone says that the group has no other member.
	Alone bool
	// Tables has a grant for each claim, in their order.
	Tables []grant
}

// grant is a member's part in one table.
type grant struct {
	Partitions       partitionSet
	Committer        string
	Members, Readers int
	// Plan changes whenever any member's partitions do. It is zero for a table with one member.
	Plan uint32
	// Moving says that a partition waits for its last owner to flush.
	Moving bool
	// Namesake says that another of the table's members has this member's name.
	Namesake bool
}

// deflater encodes claims and grants. The zero value is ready.
type deflater struct{ w *flate.Writer }

func (d *deflater) encode(value any) []byte {
	var out bytes.Buffer
	if d.w == nil {
		d.w, _ = flate.NewWriter(nil, flate.DefaultCompression) // the level is valid
	}
	d.w.Reset(&out)
	_ = gob.NewEncoder(d.w).Encode(value) // these types always encode, and a Buffer takes every write
	_ = d.w.Close()
	return out.Bytes()
}

func inflate(raw []byte, into any) error {
	return gob.NewDecoder(io.LimitReader(flate.NewReader(bytes.NewReader(raw)), maxInflatedBytes)).Decode(into)
}

func decodeClaims(raw []byte) (c claims, err error) {
	if err := inflate(raw, &c); err != nil {
		return claims{}, err
	}
	for _, table := range c.Tables {
		for _, count := range table.Counts {
			if count < 0 || count > maxPartitions {
				return claims{}, errors.New("a partition count is out of range")
			}
		}
	}
	return c, nil
}

// decodeGrants reports false unless raw answers these very claims.
func decodeGrants(raw []byte, asked claims) (g grants, ok bool) {
	ok = inflate(raw, &g) == nil && g.Serial == asked.Serial && len(g.Tables) == len(asked.Tables)
	return g, ok
}

package payload

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/s2"

	"ingest/internal/table/sink"
)

const keyBytes, keyIDBytes = 32, 8

// Key encrypts packed payloads. They hold dead letters, keys and column bounds, and travel over the control topic, which
// all tables share. The Key is stored under the table's location, so only those who can read the table's files can read
// its payloads.
type Key struct {
	id   [keyIDBytes]byte
	aead cipher.AEAD
}

// keyPath is in a directory that Spark's removal of orphans leaves alone.
func keyPath(meta table.Metadata, name string) string {
	return strings.TrimRight(meta.Location(), "/") + "/_ingest/control/" + name + ".key"
}

// CurrentKey returns the key to encrypt with, creating it if there is none. Two members may do that at once, so each key
// is also stored under its ID, where Decrypt looks for it.
func CurrentKey(ctx context.Context, t sink.Table, meta table.Metadata) (*Key, error) {
	if key, err := readKey(ctx, t, keyPath(meta, "current")); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	secret := make([]byte, keyBytes)
	rand.Read(secret)
	key, err := newKey(secret)
	if err != nil {
		return nil, err
	}
	if err := t.Put(ctx, keyPath(meta, fmt.Sprintf("%x", key.id)), secret); err != nil {
		return nil, err
	}
	return key, t.Put(ctx, keyPath(meta, "current"), secret)
}

// readKey does not use t.Get, whose meter would take a key that is not there yet for a failure of the store.
func readKey(ctx context.Context, t sink.Table, path string) (*Key, error) {
	files, err := t.FS(ctx)
	if err != nil {
		return nil, err
	}
	file, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	secret, err := io.ReadAll(io.LimitReader(file, keyBytes))
	if err != nil {
		return nil, err
	}
	return newKey(secret)
}

func newKey(secret []byte) (*Key, error) {
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(secret)
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &Key{[keyIDBytes]byte(sum[:]), aead}, err
}

// Encrypt returns the key's ID, followed by packed under AES-GCM. It compresses first, as Kafka cannot afterwards.
func (k *Key) Encrypt(packed []byte) []byte {
	return k.aead.Seal(slices.Clone(k.id[:]), nil, s2.Encode(nil, packed), nil)
}

// Keyring holds the keys that one table's senders have used. It is not safe for concurrent use.
type Keyring map[[keyIDBytes]byte]*Key

var errNoKey = errors.New("it is not encrypted with a key of this table: give all members the same version, and restart its sender")

// Decrypt undoes Encrypt.
func (r Keyring) Decrypt(ctx context.Context, t sink.Table, meta table.Metadata, data []byte) ([]byte, error) {
	if len(data) < keyIDBytes {
		return nil, errNoKey
	}
	id := [keyIDBytes]byte(data)
	if r[id] == nil {
		key, err := readKey(ctx, t, keyPath(meta, fmt.Sprintf("%x", id)))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, errNoKey
		} else if err != nil {
			return nil, fmt.Errorf("read its key: %w", err)
		}
		r[id] = key
	}
	compressed, err := r[id].aead.Open(nil, nil, data[keyIDBytes:], nil)
	if err != nil {
		return nil, errNoKey
	}
	return s2.Decode(nil, compressed)
}

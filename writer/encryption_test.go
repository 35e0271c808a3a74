package writer

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEncryptedTableGetsNoPlainFiles(t *testing.T) {
	_, err := newSettings(Config{Properties: map[string]string{"encryption.key-id": "master"}})
	require.ErrorContains(t, err, "encryption.key-id")
}

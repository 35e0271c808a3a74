package protobuf

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

// Confluent's Python serializer registers descriptors like this one.
func TestDescriptorWithoutJSONNames(t *testing.T) {
	const fields = `field { name: "pump_id" number: 1 type: TYPE_INT32 } field { name: "on" number: 2 type: TYPE_BOOL }`
	var file descriptorpb.FileDescriptorProto
	require.NoError(t, prototext.Unmarshal([]byte(`syntax: "proto3" message_type { name: "A" `+fields+` nested_type { name: "B" `+fields+` } }`), &file))
	b, err := proto.Marshal(&file)
	require.NoError(t, err)
	_, err = Compile(base64.StdEncoding.EncodeToString(b), nil)
	require.NoError(t, err)
}

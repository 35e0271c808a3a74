package kafka

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	franzaws "github.com/twmb/franz-go/pkg/sasl/aws"

	"ingest/internal/config"
)

const (
	awsKeyID  = "AKIDEXAMPLE"
	awsSecret = "secret/key+example"
	awsToken  = "session token+/="
)

// isolateAWS leaves the SDK nothing to find, and no metadata service to ask.
func isolateAWS(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_CONFIG_FILE", tempFile(t, ""))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", tempFile(t, ""))
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
}

// validMSKLogin computes Signature Version 4 without the SDK that signed the login.
func validMSKLogin(message []byte, host, region string) bool {
	var login map[string]string
	if json.Unmarshal(message, &login) != nil || login["version"] != "2020_10_22" || login["host"] != host ||
		login["action"] != "kafka-cluster:Connect" || login["x-amz-security-token"] != awsToken || login["user-agent"] == "" {
		return false
	}
	day, _, _ := strings.Cut(login["x-amz-date"], "T")
	scope := day + "/" + region + "/kafka-cluster/aws4_request"
	query := url.Values{}
	for _, key := range []string{"Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Security-Token", "X-Amz-SignedHeaders"} {
		query.Set(key, login[strings.ToLower(key)])
	}
	request := fmt.Appendf(nil, "GET\n/\n%s\nhost:%s\n\nhost\n%x", strings.ReplaceAll(query.Encode(), "+", "%20"), host, sha256.Sum256(nil))
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", login["x-amz-date"], scope, sha256.Sum256(request))
	sum := []byte("AWS4" + awsSecret)
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return login["x-amz-credential"] == awsKeyID+"/"+scope && login["x-amz-signature"] == fmt.Sprintf("%x", sum)
}

func startMSK(t *testing.T) []string {
	return startWithLogin(t, "AWS_MSK_IAM", func(message []byte) ([]byte, bool) {
		return []byte(`{"version":"2020_10_22","request-id":"1"}`), validMSKLogin(message, "127.0.0.1", "eu-north-1")
	})
}

var staticKeys = config.SASL{Mechanism: config.AWSMSKIAM, AccessKeyID: awsKeyID, SecretAccessKey: awsSecret, SessionToken: awsToken}

func TestMSKStaticKeys(t *testing.T) {
	isolateAWS(t)
	cfg := config.Kafka{Brokers: startMSK(t), SASL: staticKeys}
	require.ErrorContains(t, try(t, cfg), "set kafka.sasl.region")

	t.Setenv("AWS_REGION", "us-east-1")
	cfg.SASL.Region = "eu-north-1"
	require.NoError(t, try(t, cfg))

	cfg.SASL.SecretAccessKey = "wrong"
	require.ErrorContains(t, try(t, cfg), "check the credentials")
}

func TestMSKDefaultChain(t *testing.T) {
	isolateAWS(t)
	t.Setenv("AWS_REGION", "eu-north-1")
	t.Setenv("AWS_ACCESS_KEY_ID", awsKeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", awsSecret)
	t.Setenv("AWS_SESSION_TOKEN", awsToken)
	require.NoError(t, try(t, config.Kafka{Brokers: startMSK(t), SASL: config.SASL{Mechanism: config.AWSMSKIAM}}))
}

// Authenticate only signs a message: none of these names is dialled.
func TestMSKRegionFromTheBrokersName(t *testing.T) {
	isolateAWS(t)
	t.Setenv("AWS_REGION", "ap-south-1")
	ours, err := newMSKIAM(staticKeys)
	require.NoError(t, err)
	theirs := franzaws.Auth{AccessKey: awsKeyID, SecretKey: awsSecret, SessionToken: awsToken}.AsManagedStreamingIAMMechanism()
	for host, region := range map[string]string{
		"b-1.my-cluster-1.abc.c2.kafka.eu-west-1.amazonaws.com":    "eu-west-1",
		"boot-abc.c1.kafka-serverless.us-gov-west-1.amazonaws.com": "us-gov-west-1",
		"b-2.orders.abc.c3.kafka.cn-north-1.amazonaws.com.cn":      "cn-north-1",
		"vpce-0a1.kafka.us-east-2.vpce.amazonaws.com":              "us-east-2",
		"kafka.my-site-2.test":                                     "ap-south-1",
	} {
		_, message, err := ours.Authenticate(t.Context(), host+":9098")
		require.NoError(t, err)
		require.True(t, validMSKLogin(message, host, region), host)

		_, message, err = theirs.Authenticate(t.Context(), host+":9098")
		require.NoError(t, err)
		require.True(t, validMSKLogin(message, host, region), "the check must accept franz-go's login too: %s", host)
	}
}

package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/twmb/franz-go/pkg/sasl"

	"ingest/internal/config"
)

// mskIAM is the AWS_MSK_IAM mechanism: the login is a presigned request,
// written as JSON. franz-go has one too, but it cannot be given a region.
type mskIAM struct {
	credentials aws.CredentialsProvider
	region      string // from the config
	sdkRegion   string // from the environment or the profile
}

func newMSKIAM(cfg config.SASL) (sasl.Mechanism, error) {
	opts := []func(*awsconfig.LoadOptions) error{awsconfig.WithDefaultRegion(cfg.Region)}
	if cfg.AccessKeyID != "" {
		opts = append(opts, awsconfig.WithCredentialsProvider(
			credentials.NewStaticCredentialsProvider(cfg.AccessKeyID, cfg.SecretAccessKey, cfg.SessionToken)))
	}
	sdk, err := awsconfig.LoadDefaultConfig(context.Background(), opts...)
	if err != nil {
		return nil, fmt.Errorf("kafka.sasl: load the AWS settings: %w", err)
	}
	return &mskIAM{credentials: sdk.Credentials, region: cfg.Region, sdkRegion: sdk.Region}, nil
}

func (*mskIAM) Name() string { return "AWS_MSK_IAM" }

func (m *mskIAM) Authenticate(ctx context.Context, address string) (sasl.Session, []byte, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, nil, err
	}
	region := cmp.Or(m.region, regionOf(host), m.sdkRegion)
	if region == "" {
		return nil, nil, &credentialError{fmt.Sprintf("the broker's name %q shows no AWS region; set kafka.sasl.region", host)}
	}
	ctx, cancel := context.WithTimeout(ctx, credentialTimeout)
	defer cancel()
	keys, err := m.credentials.Retrieve(ctx)
	if err != nil {
		return nil, nil, &credentialError{fmt.Sprintf("get AWS credentials for Kafka: %v; "+
			"give the process a role or a profile, or set kafka.sasl.access_key_id and secret_access_key", err)}
	}

	query := url.Values{"Action": {"kafka-cluster:Connect"}, "X-Amz-Expires": {"900"}}
	request := &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Scheme: "kafka", Host: host, Path: "/", RawQuery: query.Encode()},
		Header: http.Header{},
	}
	emptyBody := sha256.Sum256(nil)
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, keys, request, hex.EncodeToString(emptyBody[:]), "kafka-cluster", region, time.Now())
	if err != nil {
		return nil, nil, fmt.Errorf("sign the MSK login: %w", err)
	}
	_, signedQuery, _ := strings.Cut(signed, "?")
	if query, err = url.ParseQuery(signedQuery); err != nil {
		return nil, nil, fmt.Errorf("sign the MSK login: %w", err)
	}
	login := map[string]string{"version": "2020_10_22", "host": host, "user-agent": "ingest"}
	for key := range query {
		login[strings.ToLower(key)] = query.Get(key)
	}
	message, err := json.Marshal(login)
	return mskSession{}, message, err
}

// mskRegion matches provisioned, serverless and VPC endpoint names.
var mskRegion = regexp.MustCompile(`\.([a-z]+(?:-[a-z]+)+-\d+)\.(?:vpce\.)?(?:amazonaws|api\.aws|api\.amazonwebservices)(?:\.|$)`)

func regionOf(host string) string {
	if m := mskRegion.FindStringSubmatch(strings.ToLower(host)); m != nil {
		return m[1]
	}
	return ""
}

type mskSession struct{}

func (mskSession) Challenge(answer []byte) (done bool, reply []byte, err error) {
	if len(answer) == 0 {
		return false, nil, errors.New("the broker did not confirm the MSK login")
	}
	return true, nil, nil
}

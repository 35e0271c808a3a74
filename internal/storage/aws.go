package storage

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
)

// AWS returns the SDK config for the properties with one prefix, such as "glue" for
// glue.region. What those leave out comes from client.*, and then from the SDK's usual sources.
func (s *Store) AWS(ctx context.Context, family string) (aws.Config, error) {
	return s.awsConfig(ctx, s.props, family)
}

func (n *network) awsConfig(ctx context.Context, props properties, family string) (aws.Config, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.aws == nil {
		base, err := config.LoadDefaultConfig(context.WithoutCancel(ctx), config.WithLogger(logging.Nop{}),
			config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(tune)))
		if err != nil {
			return aws.Config{}, err
		}
		// Each service client would copy a buildable client and get a pool of its own.
		if client, ok := base.HTTPClient.(*awshttp.BuildableClient); ok {
			n.awsTransport = client.GetTransport()
			base.HTTPClient = &http.Client{
				Transport:     n.awsTransport,
				CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			}
		}
		n.aws = &base
	}
	cfg := n.aws.Copy()
	cfg.Region = cmp.Or(props.first(family+".region", "client.region"), cfg.Region)
	keys, static := props.awsKeys(family)
	if static {
		cfg.Credentials = credentials.StaticCredentialsProvider{Value: keys}
	}
	if role := props.first(family+".role-arn", "client.role-arn", "client.assume-role.arn"); role != "" {
		id := keys.AccessKeyID + " " + role
		if n.roles[id] == nil {
			client := sts.NewFromConfig(cfg, func(o *sts.Options) { o.Region = cmp.Or(o.Region, defaultRegion) })
			n.roles[id] = aws.NewCredentialsCache(
				stscreds.NewAssumeRoleProvider(client, role, func(o *stscreds.AssumeRoleOptions) {
					if external := props["client.assume-role.external-id"]; external != "" {
						o.ExternalID = &external
					}
				}),
				func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute })
		}
		cfg.Credentials = n.roles[id]
	}
	return cfg, nil
}

// awsKeys returns the static keys under the prefix family, or else under client. It never combines parts of the two.
func (p properties) awsKeys(family string) (aws.Credentials, bool) {
	for _, f := range []string{family, "client"} {
		if id := p[f+".access-key-id"]; id != "" {
			return aws.Credentials{AccessKeyID: id, SecretAccessKey: p[f+".secret-access-key"], SessionToken: p[f+".session-token"]}, true
		}
	}
	return aws.Credentials{}, false
}

package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"gocloud.dev/blob/s3blob"
)

const defaultRegion = "us-east-1"

var s3Encryption = map[string]types.ServerSideEncryption{
	"s3": types.ServerSideEncryptionAes256, "kms": types.ServerSideEncryptionAwsKms, "dsse-kms": types.ServerSideEncryptionAwsKmsDsse,
}

func openS3(ctx context.Context, n *network, name string, access access) (*bucket, error) {
	props := access.snapshot()
	// A catalog may ask for encryption too, and files must not be stored without it.
	if err := props.checkEncryption(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrLocation, err)
	}
	cfg, err := n.awsConfig(ctx, props, "s3")
	if err != nil {
		return nil, err
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, defaultRegion)
		o.Retryer = s3Retryer(access)
		o.ContinueHeaderThresholdBytes = -1 // saves a round trip per part
		if access.vends("s3.access-key-id") {
			o.Credentials = vendedKeys{access}
		}
		if endpoint := props["s3.endpoint"]; endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		if o.BaseEndpoint != nil {
			// Many S3-compatible stores lack the checksums that AWS made the default.
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		}
		o.UsePathStyle = props.flag("s3.path-style-access", o.BaseEndpoint != nil && !props.flag("s3.force-virtual-addressing", false))
	})
	options := &s3blob.Options{EncryptionType: s3Encryption[strings.ToLower(props["s3.sse.type"])]}
	if strings.HasSuffix(strings.ToLower(props["s3.sse.type"]), "kms") {
		options.KMSEncryptionID = props["s3.sse.key"]
	}
	opened, err := s3blob.OpenBucket(ctx, client, name, options)
	if err != nil {
		return nil, err
	}
	// gocloud's own uploader collects 16 MiB before its first part, and aborts a
	// cancelled upload with the cancelled context, which leaves the parts to be billed.
	uploader := transfermanager.New(client, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = partSize, partSize, 1
		o.FailTimeout = 10 * time.Second
		o.RequestChecksumCalculation = client.Options().RequestChecksumCalculation
	})
	return &bucket{client: opened, explain: explainS3, beforeWrite: func(as func(any) bool) error {
		var theirs *transfermanager.Client
		if !as(&theirs) {
			return errors.New("gocloud did not expose its S3 uploader")
		}
		*theirs = *uploader
		return nil
	}}, nil
}

// vendedKeys is an AWS credentials provider for vended keys. The SDK calls it before each attempt of each request.
type vendedKeys struct{ access access }

func (v vendedKeys) Retrieve(ctx context.Context) (aws.Credentials, error) {
	props, err := v.access.fresh(ctx)
	keys, _ := props.awsKeys("s3")
	return keys, err
}

// s3Rejections are the error codes with which S3 may refuse credentials. A response to
// HEAD has no body, so its code is only the HTTP status in words, such as Forbidden.
var s3Rejections = []string{
	"ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidTokenId",
	"InvalidAccessKeyId", "AccessDenied", "Forbidden", "BadRequest",
}

func s3Retryer(access access) aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = attempts, ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
			return time.Duration(attempt*attempt) * 50 * time.Millisecond, nil
		})
		o.Retryables = append(o.Retryables, retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			if e, ok := errors.AsType[smithy.APIError](err); ok && slices.Contains(s3Rejections, e.ErrorCode()) && access.reject() {
				return aws.TrueTernary
			}
			return aws.UnknownTernary
		}))
	})
}

func explainS3(err error) error {
	if e, ok := errors.AsType[smithy.APIError](err); ok && (e.ErrorCode() == "NoSuchKey" || e.ErrorCode() == "NotFound") {
		return missing(err)
	}
	if e, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && e.HTTPStatusCode() == http.StatusMovedPermanently {
		return fmt.Errorf("%w; set s3.region to the bucket's region, %q", err, e.Response.Header.Get("X-Amz-Bucket-Region"))
	}
	return err
}

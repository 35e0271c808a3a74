package storage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	gcs "cloud.google.com/go/storage"
	"github.com/googleapis/gax-go/v2"
	"gocloud.dev/blob/gcsblob"
	"golang.org/x/oauth2"
	googleauth "golang.org/x/oauth2/google"
	"google.golang.org/api/option"
)

func openGCS(ctx context.Context, n *network, name string, access access) (*bucket, error) {
	transport, err := gcsTransport(n, access)
	if err != nil {
		return nil, err
	}
	options := []option.ClientOption{option.WithHTTPClient(&http.Client{Transport: transport}), gcs.WithJSONReads()}
	if host := access.snapshot().first("gcs.service.host", "gcs.endpoint"); host != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(strings.TrimRight(host, "/"), "/storage/v1")+"/storage/v1/"))
	}
	client, err := gcs.NewClient(ctx, options...)
	if err != nil {
		return nil, err
	}
	// By default the SDK retries reads for ever and writes never. We never write different
	// contents under one name, so retrying a write is safe.
	client.SetRetry(gcs.WithPolicy(gcs.RetryAlways), gcs.WithMaxAttempts(attempts),
		gcs.WithBackoff(gax.Backoff{Initial: 100 * time.Millisecond}))
	opened, err := gcsblob.OpenBucket(ctx, nil, name, &gcsblob.Options{Client: client})
	if err != nil {
		return nil, err
	}
	return &bucket{client: opened, uploadBuffer: partSize, beforeWrite: limitGCSRetries, explain: func(err error) error {
		if errors.Is(err, gcs.ErrObjectNotExist) {
			return missing(err)
		}
		return err
	}}, nil
}

// limitGCSRetries counts a write's attempts, since the SDK's uploads ignore WithMaxAttempts.
func limitGCSRetries(as func(any) bool) error {
	var object **gcs.ObjectHandle
	if !as(&object) {
		return errors.New("gocloud did not expose its GCS object")
	}
	var failures atomic.Int32 // in a row
	*object = (*object).Retryer(gcs.WithErrorFunc(func(err error) bool {
		if !gcs.ShouldRetry(err) {
			failures.Store(0)
			return false
		}
		return failures.Add(1) < attempts
	}))
	return nil
}

func gcsTransport(n *network, access access) (http.RoundTripper, error) {
	props := access.snapshot()
	if props["gcs.oauth2.token"] != "" {
		return tokenTransport{n.transport, access, func(req *http.Request, p properties) {
			req.Header.Set("Authorization", "Bearer "+p["gcs.oauth2.token"])
		}}, nil
	}
	if props.flag("gcs.no-auth", false) {
		return n.transport, nil
	}
	creds, err := gcsCredentials(n.loginContext(), props)
	if err != nil {
		return nil, fmt.Errorf("%w; set gcs.keypath or gcs.oauth2.token, or provide application default credentials", err)
	}
	return &oauth2.Transport{Source: creds.TokenSource, Base: n.transport}, nil
}

func gcsCredentials(ctx context.Context, props properties) (*googleauth.Credentials, error) {
	key := []byte(props["gcs.jsonkey"])
	if path := props["gcs.keypath"]; path != "" {
		var err error
		if key, err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	if len(key) == 0 {
		return googleauth.FindDefaultCredentials(ctx, gcs.ScopeReadWrite)
	}
	var file struct{ Type googleauth.CredentialsType }
	if json.Unmarshal(key, &file) != nil {
		return nil, errors.New("the GCS key is not JSON")
	}
	return googleauth.CredentialsFromJSONWithType(ctx, key, file.Type, gcs.ScopeReadWrite)
}

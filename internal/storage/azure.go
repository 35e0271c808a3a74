package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"gocloud.dev/blob/azureblob"
)

func openAzure(ctx context.Context, n *network, authority string, access access) (*bucket, error) {
	client, err := azureClient(n, authority, access)
	if err != nil {
		return nil, err
	}
	opened, err := azureblob.OpenBucket(ctx, client, nil)
	if err != nil {
		return nil, err
	}
	remove := func(ctx context.Context, key string) error {
		_, err := client.NewBlobClient(key).Delete(ctx, nil)
		return err
	}
	checkKey := func(key string) error {
		if strings.ContainsAny(key, `\"#%?`) {
			return fmt.Errorf(`%w: on Azure, choose a path without \ " # %% or ?`, ErrLocation)
		}
		return nil
	}
	return &bucket{
		client: opened, putBuffer: 1 << 20, uploadBuffer: partSize,
		explain: explainAzure, removeExact: remove, emptyIsDirectory: true, checkKey: checkKey,
	}, nil
}

// azureClient returns a container's client. authority is container@host, or only the
// container if adls.account-name is set.
func azureClient(n *network, authority string, access access) (*container.Client, error) {
	props := access.snapshot()
	name, host, _ := strings.Cut(authority, "@")
	account, _, _ := strings.Cut(host, ".")
	account = cmp.Or(account, props.first("adls.account-name", "adls.auth.shared-key.account.name"))
	host = cmp.Or(host, account+".dfs.core.windows.net")
	blobHost := strings.Replace(host, ".dfs.", ".blob.", 1)
	sas := func(p properties) string {
		token := p.first("adls.sas-token."+host, "adls.sas-token."+blobHost, "adls.sas-token."+account, "adls.sas-token")
		return strings.TrimPrefix(token, "?")
	}

	options := &container.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport:        &http.Client{Transport: n.transport},
		Retry:            policy.RetryOptions{MaxRetries: attempts - 1, RetryDelay: 50 * time.Millisecond},
		PerRetryPolicies: []policy.Policy{lendBody{}},
	}}
	// Iceberg's Java library puts a plain endpoint in the connection-string properties.
	endpoint := props.first("adls.endpoint", "adls.connection-string."+host, "adls.connection-string."+account, "adls.connection-string")
	if !strings.HasPrefix(endpoint, "http") && strings.Contains(endpoint, "=") {
		return container.NewClientFromConnectionString(endpoint, name, options)
	}
	if account == "" {
		return nil, fmt.Errorf("%w: no storage account; "+
			"write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH or set adls.account-name", ErrLocation)
	}
	endpoint = cmp.Or(strings.Replace(endpoint, ".dfs.", ".blob.", 1), "https://"+blobHost)
	if _, err := ParseEndpoint(endpoint); err != nil {
		return nil, fmt.Errorf("property adls.endpoint: %w", err)
	}
	url := strings.TrimRight(endpoint, "/") + "/" + name

	if sas(props) != "" || props["adls.token"] != "" {
		// The token is added in the transport, below the SDK, so that it is in no URL that an error could quote.
		options.Transport = &http.Client{Transport: tokenTransport{n.transport, access, func(req *http.Request, p properties) {
			if token := sas(p); token != "" {
				req.URL.RawQuery = strings.TrimPrefix(req.URL.RawQuery+"&"+token, "&")
			} else {
				req.Header.Set("Authorization", "Bearer "+p["adls.token"])
			}
		}}}
		return container.NewClientWithNoCredential(url, options)
	}
	if key := props.first("adls.auth.shared-key.account.key", "adls.account-key"); key != "" {
		cred, err := container.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, err
		}
		return container.NewClientWithSharedKeyCredential(url, cred, options)
	}
	cred, err := azureIdentity(props)
	if err != nil {
		return nil, err
	}
	return container.NewClient(url, cred, options)
}

func azureIdentity(props properties) (azcore.TokenCredential, error) {
	if secret := props["adls.client-secret"]; secret != "" {
		return azidentity.NewClientSecretCredential(props["adls.tenant-id"], props["adls.client-id"], secret, nil)
	}
	return azidentity.NewDefaultAzureCredential(nil)
}

// explainAzure leaves out the response's body, which spans lines and can quote a signature.
func explainAzure(err error) error {
	e, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return err
	}
	err = reworded{fmt.Sprintf("Azure answered %d %s", e.StatusCode, e.ErrorCode), err}
	if e.ErrorCode == string(bloberror.BlobNotFound) {
		return missing(err)
	}
	return err
}

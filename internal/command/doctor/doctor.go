// Package doctor asks running daemons for their diagnosis, and sums the answers up.
package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"ingest/internal/daemon/health"
)

const (
	timeout   = 10 * time.Second
	maxAnswer = 64 << 20
)

// Daemon is one daemon's answer, or why there is none.
type Daemon struct {
	URL    string  `json:"url"`
	Error  string  `json:"error,omitempty"`
	Tables []Table `json:"tables"`
}

// Table is one table's diagnosis in one daemon.
type Table struct {
	Table     string           `json:"table"`
	State     string           `json:"state"`
	Freshness float64          `json:"freshness_seconds"`
	Tolerance float64          `json:"tolerance_seconds"`
	Lag       int64            `json:"lag"`
	Findings  []health.Finding `json:"findings"`

	report *health.Report
}

// Ask asks all daemons at once, and returns their answers in order.
func Ask(ctx context.Context, addresses []Address) []Daemon {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A redirect leads to a login page at best.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	daemons := make([]Daemon, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			tables, err := ask(ctx, client, address)
			daemons[i] = Daemon{URL: address.String(), Tables: append([]Table{}, tables...)}
			if err != nil {
				daemons[i].Error = err.Error()
			}
		})
	}
	asking.Wait()
	explainSlowCommitters(daemons)
	return daemons
}

func ask(ctx context.Context, client *http.Client, address Address) ([]Table, error) {
	address.base.Path, address.base.RawQuery = address.base.Path+"/api/status", "brief&members"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.base.String(), nil)
	if err != nil {
		return nil, unreachable(err)
	}
	request.Close = true
	response, err := client.Do(request)
	if err != nil {
		return nil, unreachable(err)
	}
	defer response.Body.Close()
	if status := response.StatusCode; status == http.StatusMisdirectedRequest {
		return nil, errors.New("it refuses this host name; ask for localhost, or have the proxy send `Host: localhost`")
	} else if status != http.StatusOK {
		return nil, fmt.Errorf("it answers %d %s; check that this is the daemon's http.listen", status, http.StatusText(status))
	}
	var answer health.Status
	err = json.NewDecoder(http.MaxBytesReader(nil, response.Body, maxAnswer)).Decode(&answer)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, fmt.Errorf("its answer is over %d MiB; check that this is the daemon's http.listen", maxAnswer>>20)
	} else if err != nil && ctx.Err() != nil {
		return nil, unreachable(ctx.Err())
	} else if err != nil || answer.Tables == nil {
		return nil, errors.New("its answer is not ingest's status; check that this is the daemon's http.listen")
	}
	var tables []Table
	for _, t := range answer.Tables {
		if t.Findings == nil {
			return nil, errors.New("its status has no diagnosis; upgrade the daemon")
		}
		tables = append(tables, Table{t.Table, t.State, t.Freshness, t.Tolerance, t.Source.Lag, t.Findings, &t.Report})
	}
	return tables, nil
}

func unreachable(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %s; check the address, and that the daemon is not suspended", timeout)
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // without the URL, which may name a user
	}
	return fmt.Errorf("%w; start the daemon with `ingest run`, or give its address with --url", err)
}

package daemon

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/catalog"
	"ingest/internal/config"
	"ingest/internal/daemon/health"
	"ingest/internal/testkit"
	"ingest/internal/testkit/kafkatest"
	"ingest/internal/testkit/tabletest"
)

// site is a broker and a catalog. Each record is {"v":"TOPIC/N"}.
type site struct {
	*testing.T
	broker   *kafkatest.Broker
	catalog  *tabletest.Catalog
	head     string // of the config
	services *Services
	sent     map[string]int
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{T: t, broker: kafkatest.New(t), catalog: tabletest.New(t), sent: map[string]int{}}
	s.head = fmt.Sprintf("kafka: {brokers: [%q]}\ncatalog: {warehouse: %q}\nstate_dir: %q\ndefaults: {kafka_columns: [], checkpoint: {interval: 100ms}}\n",
		s.broker.Addr, s.catalog.Dir, t.TempDir())
	s.services = testkit.Must(Connect(t.Context(), s.config("name: a.b, topics: c"), false))
	t.Cleanup(s.services.Close)
	return s
}

func (s *site) config(entries ...string) *config.Config {
	cfg, err := config.Parse("", []byte(s.head+"tables:\n- {"+strings.Join(entries, "}\n- {")+"}"), nil)
	require.NoError(s, err)
	return cfg
}

// send gives each topic a record, and creates it first if need be.
func (s *site) send(topics ...string) {
	for _, topic := range topics {
		if s.sent[topic]++; s.sent[topic] == 1 {
			_, err := s.broker.Admin.CreateTopic(s.Context(), 1, 1, nil, topic)
			require.NoError(s, err)
		}
		s.broker.Send(topic, fmt.Sprintf(`{"v":"%s/%d"}`, topic, s.sent[topic]))
	}
}

func (s *site) remove(topic string) {
	_, err := s.broker.Admin.DeleteTopic(s.Context(), topic)
	require.NoError(s, err)
	s.broker.Client.PurgeTopicsFromClient(topic)
	delete(s.sent, topic)
}

func (s *site) daemon(untilCaughtUp bool, entries ...string) *Daemon {
	d := New(s.config(entries...), s.services, untilCaughtUp, testkit.Logger(s))
	d.patterns.period = 50 * time.Millisecond
	return d
}

func (s *site) catchUp(entries ...string) error {
	return s.daemon(true, entries...).Run(s.Context(), s.Context())
}

func (s *site) start(entries ...string) (d *Daemon, stop func() error) {
	d = s.daemon(false, entries...)
	stopped, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- d.Run(context.Background(), stopped) }()
	stop = sync.OnceValue(func() error { cancel(); return <-done })
	s.Cleanup(func() { _ = stop() })
	return d, stop
}

// rows returns a table's values, sorted and joined.
func (s *site) rows(name string) string {
	var values []string
	for _, row := range tabletest.Rows[struct{ V string }](s.catalog.Table(name)) {
		values = append(values, row.V)
	}
	slices.Sort(values)
	return strings.Join(values, " ")
}

func (s *site) awaitRows(table, want string) {
	s.Helper()
	testkit.Eventually(s, table+" to hold "+want, func() bool { return s.rows(table) == want })
}

func (s *site) awaitState(d *Daemon, table string, state string) {
	s.Helper()
	testkit.Eventually(s, table+" to be "+state, func() bool {
		return slices.ContainsFunc(d.Progress(), func(p health.Progress) bool { return p.Table == table && p.State == state })
	})
}

const (
	each   = `name: 'cdc.{1}', topic_pattern: 'pg\.(.*)'`
	gather = `name: all.events, topic_pattern: '.*'`
)

func TestTopicsComeAndGo(t *testing.T) {
	s := newSite(t)
	s.send("_schemas")
	d, stop := s.start(each, gather)
	s.awaitState(d, "cdc.{1}", health.Waiting)
	s.send("pg.a")
	s.awaitRows("cdc.a", "pg.a/1")
	s.send("pg.B-2", "pg.a", "other")
	s.awaitRows("cdc.b_2", "pg.B-2/1")
	s.awaitRows("all.events", "other/1 pg.B-2/1 pg.a/1 pg.a/2")

	s.remove("pg.B-2")
	testkit.Eventually(s, "its table to stop", func() bool { return len(d.Progress()) == 2 })
	s.send("pg.a")
	s.awaitRows("cdc.a", "pg.a/1 pg.a/2 pg.a/3")
	s.awaitRows("all.events", "other/1 pg.B-2/1 pg.a/1 pg.a/2 pg.a/3")

	stored, err := Stored(t.Context(), s.services.Catalog, s.config(each, gather))
	require.NoError(t, err)
	var names []string
	for _, table := range stored {
		names = append(names, table.Name)
	}
	require.Equal(t, []string{"cdc.a", "cdc.b_2", "all.events"}, names)

	// A topic of the same name is another log, which the table's position does not fit.
	s.send("pg.B-2")
	s.awaitState(d, "cdc.b_2", health.Halted)
	require.ErrorContains(t, stop(), "deleted and created again")
}

func TestOnlyTopicsAtTheStartSkipToLatest(t *testing.T) {
	s := newSite(t)
	entries := []string{each + ", start: latest", gather + ", start: latest"}
	s.send("pg.old", "pg.quiet")
	require.NoError(t, s.catchUp(entries...))
	s.send("pg.old", "pg.meanwhile")
	require.NoError(t, s.catchUp(entries...))
	require.Equal(t, []string{"pg.old/2", "pg.meanwhile/1", ""}, []string{s.rows("cdc.old"), s.rows("cdc.meanwhile"), s.rows("cdc.quiet")})

	d, _ := s.start(entries...)
	s.awaitState(d, "cdc.quiet", health.Waiting)
	s.send("pg.later", "pg.quiet")
	s.awaitRows("cdc.later", "pg.later/1")
	s.awaitRows("cdc.quiet", "pg.quiet/2")
	s.awaitRows("all.events", "pg.later/1 pg.meanwhile/1 pg.old/2 pg.quiet/2")
}

func TestCollidingTopicsAreRefused(t *testing.T) {
	s := newSite(t)
	const rival = `name: 'cdc.{1}', topic_pattern: 'my\.(.*)'`
	s.send("pg.x_y", "pg.both", "my.both")
	require.ErrorContains(t, s.catchUp(each, rival), `topic "my.both" is not read into cdc.both, as topic "pg.both" gets that name too`)
	require.Empty(t, s.rows("cdc.both"))

	// After a restart the table stays with its topic, though the newcomers sort first.
	s.send("pg.X_Y", "pg.x-y", "pg.x_y")
	err := s.catchUp(each)
	require.ErrorContains(t, err, `topic "pg.X_Y" is not read`)
	require.ErrorContains(t, err, `topic "pg.x-y" is not read`)
	require.Equal(t, "pg.x_y/1 pg.x_y/2", s.rows("cdc.x_y"))

	// It does so even once that topic is gone.
	s.remove("pg.x_y")
	s.remove("pg.X_Y")
	require.ErrorContains(t, s.catchUp(each), `filled from another topic, "pg.x_y"`)

	require.NoError(t, s.catchUp(each, "name: own.table, topics: pg.x-y"))
	require.Equal(t, []string{"pg.x_y/1 pg.x_y/2", "pg.x-y/1"}, []string{s.rows("cdc.x_y"), s.rows("own.table")})
}

const eachLatest = each + ", start: latest"

func TestNewTopicIsReadWholeWhenItAloneIsSelected(t *testing.T) {
	for _, hasTable := range []bool{true, false} {
		t.Run(fmt.Sprint(hasTable), func(t *testing.T) {
			s := newSite(t)
			s.send("pg.one")
			require.NoError(t, s.catchUp(eachLatest))
			if hasTable {
				s.send("pg.one")
				require.NoError(t, s.catchUp(eachLatest))
			}
			s.send("pg.two", "pg.two")
			d := s.daemon(true, eachLatest)
			require.NoError(t, d.cfg.Select("cdc.two"))
			require.NoError(t, d.Run(t.Context(), t.Context()))
			require.Equal(t, "pg.two/1 pg.two/2", s.rows("cdc.two"))
		})
	}
}

func TestTopicsChangePlacesWhileDown(t *testing.T) {
	s := newSite(t)
	s.send("pg.one", "named")
	require.NoError(t, s.catchUp(each))
	s.remove("pg.one")
	s.send("pg.two")
	var log bytes.Buffer
	d := New(s.config(eachLatest, "name: own.table, topics: named"), s.services, true, slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, d.Run(t.Context(), t.Context()))
	require.Equal(t, "pg.two/1", s.rows("cdc.two"))
	require.Equal(t, 1, strings.Count(log.String(), topicGone))
	require.Contains(t, log.String(), topicGone+`" table=cdc.one topic=pg.one`)
}

// refresh is one refresh by a running daemon, which starts no table.
func (s *site) refresh(d *Daemon) {
	require.NoError(s, d.patterns.refresh(s.Context(), true, func(*runner) {}))
}

func TestTopicFoundWhileRunningIsReadWholeAfterARestart(t *testing.T) {
	s := newSite(t)
	s.send("pg.one")
	d := s.daemon(false, eachLatest)
	s.refresh(d)
	require.Equal(t, config.Start{}, d.patterns.tables[0].cfg.Start, "a table with rows must halt, not double them")
	s.send("pg.one")
	require.NoError(t, s.catchUp(eachLatest))
	require.Equal(t, "pg.one/1 pg.one/2", s.rows("cdc.one"))
}

func TestOwnerKeepsItsTableWhileTheCatalogRefuses(t *testing.T) {
	s := newSite(t)
	s.send("pg.x_y")
	require.NoError(t, s.catchUp(each))
	s.send("pg.x-y")
	d := s.daemon(false, each)
	testkit.Eventually(s, "the rival", func() bool { s.refresh(d); return len(d.patterns.refused) == 1 })

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/config") {
			_, _ = w.Write([]byte(`{"defaults":{},"overrides":{}}`))
			return
		}
		http.Error(w, `{"error":{"message":"no","type":"BadRequestException","code":400}}`, http.StatusBadRequest)
	}))
	defer server.Close()
	refusing, err := catalog.Open(t.Context(), catalog.Config{Type: "rest", URI: server.URL})
	require.NoError(t, err)
	d.services = &Services{s.services.Kafka, refusing}
	s.refresh(d)
	require.Len(t, d.patterns.tables, 1)
	require.Equal(t, []string{"pg.x_y"}, d.patterns.tables[0].cfg.Topics)
	require.Len(t, d.patterns.refused, 1)
}

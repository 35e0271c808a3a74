package e2e

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// watchFetches returns a test for whether the daemon's consumer has taken in both
// of topic's partitions up to offset: it asks for more only after that.
func (r *rig) watchFetches(topic string, offset int64) func() bool {
	id := r.broker.TopicInfo(topic).TopicID
	var reached [2]atomic.Bool
	r.broker.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request, ok := request.(*kmsg.FetchRequest); ok && request.MaxWaitMillis > 0 { // a sample's fetches do not wait
			for _, t := range request.Topics {
				for _, p := range t.Partitions {
					if (t.TopicID == id || t.Topic == topic) && p.FetchOffset >= offset {
						reached[p.Partition].Store(true)
					}
				}
			}
		}
		return nil, nil, false
	})
	return func() bool { return reached[0].Load() && reached[1].Load() }
}

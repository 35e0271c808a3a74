package daemon

import "context"

// lockTable waits until no other runner has the table, unless stop ends first. Two runners would both read
// this member's partitions. The returned context ends shutdown_timeout after stop, so that an outage cannot keep the
// lock held.
func (d *Daemon) lockTable(ctx, stop context.Context, table string) (_ context.Context, unlock func(), locked bool) {
	d.mu.Lock()
	lock := d.tableLocks[table]
	if lock == nil {
		lock = make(chan struct{}, 1)
		d.tableLocks[table] = lock
	}
	d.mu.Unlock()
	select {
	case lock <- struct{}{}:
	default:
		select {
		case lock <- struct{}{}:
		case <-stop.Done():
			return nil, nil, false
		}
	}
	ctx, abort := context.WithCancel(ctx)
	disarm := d.afterShutdownTimeout(ctx, stop, abort)
	return ctx, func() {
		disarm()
		abort()
		<-lock
	}, true
}

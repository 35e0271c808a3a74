package tune

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

const day = 24 * 60 * 60 // times in this file are in seconds

// span is a period in which records arrived, taken to be at random times, and the files that they made.
type span struct {
	from, to float64
	offsets  float64
	files    []file
}

type file struct {
	partition   string
	rows, bytes float64
}

// timeline is spans in order, which do not overlap. It is never empty.
//
// A checkpoint writes a file for each table partition that its records touch, so the model counts files by sliding a
// window along the timeline. That works alike for partitions by time, for skewed keys and for bursts, which no single
// formula covers.
type timeline []span

func (t timeline) length() float64 { return t[len(t)-1].to - t[0].from }

// rate returns the offsets a second.
func (t timeline) rate() float64 {
	var offsets float64
	for _, s := range t {
		offsets += s.offsets
	}
	return offsets / t.length()
}

// commit is a checkpoint in a table's history.
type commit struct {
	at, offsets float64
	files       []file
}

// timelineOf estimates when the records of each commit arrived. since is the time of the commit before the first. A
// long gap before a small commit is taken for a quiet topic. Before a large commit, it is taken for an outage during
// which records kept arriving.
func timelineOf(since float64, commits []commit) timeline {
	rates := make([]float64, len(commits))
	out := make(timeline, len(commits))
	for i, c := range commits {
		out[i] = span{from: since, to: max(c.at, since+0.001), offsets: c.offsets, files: c.files}
		rates[i], since = c.offsets/(out[i].to-since), out[i].to
	}
	slices.Sort(rates)
	for i := range out {
		if s, usual := &out[i], out[i].offsets/rates[len(rates)/2]; s.to-s.from > 3*usual {
			s.from = s.to - usual
		}
	}
	return out
}

// model predicts a table's checkpoints.
type model struct {
	timeline timeline
	rate     float64 // offsets a second
	commit   float64 // from a checkpoint until it is in the table
	// A file's size is overhead plus rowBytes for each row, up to target.
	overhead, rowBytes, target float64
	// period is the length of the finest time partition, such as an hour, or zero if there is none.
	period float64
}

// fitSizes estimates overhead and rowBytes from the timeline's files.
func (m *model) fitSizes(columns int) {
	const perFile, perColumn = 400, 250 // of a Parquet footer and page headers
	var files, rows, bytes float64
	m.overhead = perFile + perColumn*float64(columns)
	for _, s := range m.timeline {
		for _, f := range s.files {
			files, rows, bytes, m.overhead = files+1, rows+f.rows, bytes+f.bytes, min(m.overhead, 0.9*f.bytes)
		}
	}
	m.rowBytes = (bytes - files*m.overhead) / max(rows, 1)
}

// checkpointOutput is what one checkpoint interval adds to the table, on average.
type checkpointOutput struct{ snapshots, files, rows float64 }

func (m model) outputOf(interval float64) checkpointOutput {
	t := m.timeline
	width := interval * m.rate / t.rate() // the part of the timeline that has as many records
	if width >= t.length() {
		return m.extrapolate(width/t.length(), interval)
	}
	var files int
	for _, s := range t {
		files += len(s.files)
	}
	const work = 100_000 // files to visit
	windows := int(min(max(work/(1+float64(files)*(width/t.length()+1/float64(len(t)))), 16), 20_000))

	type share struct{ missed, rows float64 } // the chance of no row, and the rows to expect
	shares := map[string]share{}
	var sum checkpointOutput
	for i := range windows {
		from := t[0].from + (t.length()-width)*(float64(i)+0.5)/float64(windows)
		empty := 1.0
		clear(shares)
		for _, s := range t[sort.Search(len(t), func(j int) bool { return t[j].to > from }):] {
			if s.from >= from+width {
				break
			}
			part := min(1, (min(s.to, from+width)-max(s.from, from))/(s.to-s.from))
			empty *= math.Pow(1-part, s.offsets)
			for _, f := range s.files {
				was := cmp.Or(shares[f.partition], share{missed: 1})
				shares[f.partition] = share{was.missed * math.Pow(1-part, f.rows), was.rows + part*f.rows}
			}
		}
		sum.snapshots += 1 - empty
		for _, s := range shares {
			sum.files, sum.rows = sum.files+1-s.missed+math.Floor(s.rows*m.rowBytes/m.target), sum.rows+s.rows
		}
	}
	n := float64(windows)
	return checkpointOutput{sum.snapshots / n, sum.files / n, sum.rows / n}
}

// extrapolate is outputOf for an interval that has more records than the whole timeline, by the factor times.
func (m model) extrapolate(times, interval float64) checkpointOutput {
	rowsOf := map[string]float64{}
	for _, s := range m.timeline {
		for _, f := range s.files {
			rowsOf[f.partition] += f.rows
		}
	}
	var rows, once, twice, full float64
	for _, n := range rowsOf {
		rows, full = rows+n, full+math.Floor(n*times*m.rowBytes/m.target)
		switch n {
		case 1:
			once++
		case 2:
			twice++
		}
	}
	// Partitions with one or two rows tell how many have not shown yet (Chao's estimator).
	partitions := float64(len(rowsOf))
	if unseen := once * (once - 1) / (2 * (twice + 1)); unseen > 0 {
		partitions += unseen * (1 - math.Exp(-(times-1)*once/unseen))
	}
	if m.period > 0 {
		partitions *= (m.period + interval) / (m.period + interval/times)
	}
	return checkpointOutput{1, min(partitions, rows*times) + full, rows * times}
}

func (m model) predict(interval float64) Option {
	const (
		// A snapshot stores a manifest, a manifest list and a metadata file, and every seventh a merged manifest.
		perSnapshot = 3 + 1.0/7
		// Each object is stored, read once by maintenance, and deleted.
		perObject = 3
		gain      = 16 // how many times larger each of the daemon's compactions makes a file
	)
	every := max(interval, m.commit) // checkpoints that queue share a snapshot
	y := m.outputOf(every)
	o := Option{
		Interval: interval, Freshness: 0.99*every + m.commit,
		Files: y.files * day / every, Snapshots: y.snapshots * day / every,
	}
	if y.files > 0 {
		data := y.rows * m.rowBytes * day / every
		o.FileBytes = m.overhead + y.rows*m.rowBytes/y.files
		// A file grows until it is large or has all of its partition, or of a month of it.
		life := min(cmp.Or(m.period, 30*day), 30*day)
		unsplit := m
		unsplit.target, unsplit.period = math.Inf(1), 0
		final := min(0.75*m.target, data*life/day/max(1, unsplit.outputOf(life).files))
		if small := o.FileBytes - m.overhead; final >= 2*small {
			o.Compaction = data*math.Ceil(math.Log(final/small)/math.Log(gain)) + o.Files*m.overhead
		}
	}
	objects := o.Files + perSnapshot*o.Snapshots
	if o.Compaction > 0 {
		objects += o.Files / (gain - 1)
	}
	o.Requests = perObject * objects
	for _, figure := range []*float64{&o.Files, &o.Snapshots, &o.FileBytes, &o.Compaction, &o.Requests} {
		*figure = math.Round(*figure)
	}
	o.Freshness = math.Round(o.Freshness*1000) / 1000
	return o
}

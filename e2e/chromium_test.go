//go:build interop

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"ingest/internal/testkit"
)

// installed finds a program that the tests cannot do without.
func installed(t require.TestingT, name string) string {
	path, err := exec.LookPath(name)
	require.NoError(t, err, "see docs/testing.md")
	return path
}

type object = map[string]any

// browser is one tab of Chromium, driven by the DevTools protocol: JSON
// messages over two pipes, each ended by a zero byte.
type browser struct {
	*rig
	commands, answers *os.File
	reader            *bufio.Reader
	session           string
	calls             int

	requests   []string // every URL that the tab has asked for
	complaints []string // uncaught exceptions, and what the security policy has refused
}

func (r *rig) browser() *browser {
	cmd := exec.Command(installed(r, "chromium"), "--headless", "--remote-debugging-pipe", "--user-data-dir="+r.TempDir(),
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-extensions", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars", "--lang=en-US",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	in, commands, err := os.Pipe()
	require.NoError(r, err)
	answers, out, err := os.Pipe()
	require.NoError(r, err)
	cmd.ExtraFiles = []*os.File{in, out}
	cmd.Env = append(os.Environ(), "TZ=UTC")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := r.spawn(cmd)
	in.Close()
	out.Close()
	r.Cleanup(func() {
		commands.Close() // which asks it to exit
		select {
		case <-p.exited:
		case <-time.After(10 * time.Second):
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its children would go on writing to the profile
		}
		answers.Close()
	})

	b := &browser{rig: r, commands: commands, answers: answers, reader: bufio.NewReader(answers)}
	tab := parse[struct{ TargetID string }](r, b.call("Target.createTarget", object{"url": "about:blank"}))
	b.session = parse[struct{ SessionID string }](r, b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true})).SessionID
	for _, domain := range []string{"Network", "Runtime", "Log"} {
		b.call(domain+".enable", object{})
	}
	return b
}

// call sends a command and returns its result, noting the events that come before it.
func (b *browser) call(method string, params object) string {
	b.Helper()
	b.calls++
	command := object{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	_, err := b.commands.Write(append(must(json.Marshal(command)), 0))
	require.NoError(b, err)
	require.NoError(b, b.answers.SetReadDeadline(time.Now().Add(testkit.Patience)))
	for {
		text, err := b.reader.ReadString(0)
		require.NoError(b, err, method)
		message := parse[struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				Request struct{ URL string }
				Entry   struct{ Source string }
			}
		}](b.rig, text[:len(text)-1])
		switch {
		case message.ID == b.calls:
			require.Empty(b, string(message.Error), method)
			return string(message.Result)
		case message.Method == "Network.requestWillBeSent":
			b.requests = append(b.requests, message.Params.Request.URL)
		case message.Method == "Runtime.exceptionThrown", message.Method == "Log.entryAdded" && message.Params.Entry.Source != "network":
			b.complaints = append(b.complaints, text)
		}
	}
}

// eval returns the value of a JavaScript expression, as JSON.
func (b *browser) eval(expression string) string {
	b.Helper()
	answer := parse[struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}](b.rig, b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true, "awaitPromise": true}))
	require.Empty(b, string(answer.ExceptionDetails), expression)
	return string(answer.Result.Value)
}

func quote(text string) string { return string(must(json.Marshal(text))) }

// texts returns what a reader sees in each visible element that the selector matches.
func (b *browser) texts(selector string) []string {
	b.Helper()
	return parse[[]string](b.rig, b.eval(fmt.Sprintf(`[...document.querySelectorAll(%s)].filter(e => e.checkVisibility()).map(e => e.innerText ?? e.textContent)`, quote(selector))))
}

// until waits for a state of the page, which must not complain meanwhile.
func (b *browser) until(what string, done func() bool) {
	b.Helper()
	for limit := time.Now().Add(testkit.Patience); !done(); time.Sleep(50 * time.Millisecond) {
		require.Empty(b, b.complaints)
		if time.Now().After(limit) {
			b.Fatalf("gave up waiting for %s; the page says:\n%.3000s", what, b.texts("body"))
		}
	}
}

// sees waits until an element that the selector matches shows the text.
func (b *browser) sees(selector, text string) {
	b.Helper()
	b.until(fmt.Sprintf("%q in %s", text, selector), func() bool {
		return b.eval(fmt.Sprintf(`[...document.querySelectorAll(%s)].some(e => e.checkVisibility() && e.textContent.includes(%s))`, quote(selector), quote(text))) == "true"
	})
}

func (b *browser) open(url string) { b.call("Page.navigate", object{"url": url}) }

// click presses the mouse on the first element that the selector matches.
func (b *browser) click(selector string) {
	b.Helper()
	// The element may move until the pointer has arrived, so each step looks for it anew.
	for _, event := range []string{"mouseMoved", "mousePressed", "mouseReleased"} {
		at := parse[[2]float64](b.rig, b.eval(fmt.Sprintf(`{
			const e = document.querySelector(%s);
			e.scrollIntoView({block: "nearest"});
			const box = e.getBoundingClientRect();
			[box.x + box.width / 2, box.y + box.height / 2]
		}`, quote(selector))))
		b.call("Input.dispatchMouseEvent", object{"type": event, "x": at[0], "y": at[1], "button": "left", "clickCount": 1})
	}
}

func (b *browser) enter(selector, text string) {
	b.click(selector)
	b.call("Input.insertText", object{"text": text})
}

func (b *browser) window(width, height int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
	b.eval(`new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))`)
}

// screenshot saves the window in the directory $SCREENSHOTS, if that is set.
func (b *browser) screenshot(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		image := parse[struct{ Data []byte }](b.rig, b.call("Page.captureScreenshot", object{}))
		require.NoError(b, os.WriteFile(filepath.Join(dir, name+".png"), image.Data, 0o644))
	}
}

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	startTimeout = 2 * time.Minute
	stopTimeout  = 30 * time.Second
	pollInterval = 25 * time.Millisecond
)

// Process is a child server. Its methods are safe for concurrent use.
type Process struct {
	// Port is where it serves on loopback, or zero if it serves nothing.
	Port int
	// Started is the moment just before it was executed.
	Started time.Time

	name    string
	logPath string
	client  *http.Client
	cmd     *exec.Cmd

	exited       chan struct{}
	exitErr      error // valid once exited is closed
	exitExpected atomic.Bool
}

// Usage is what a process has consumed since it started. Sizes are in bytes.
type Usage struct {
	CPU          time.Duration
	RSS, PeakRSS int64
}

// StartProgram starts another client of the cluster, such as a driver, as the administrator. It does not wait for it.
func (c *Cluster) StartProgram(name, binary string, args ...string) (*Process, error) {
	return c.launch(name, 0, append([]string{binary, "--kubeconfig=" + c.Kubeconfig}, args...)...)
}

// launch runs a command with its output in a log file, and leaves it for Cluster.Stop to end.
func (c *Cluster) launch(name string, port int, command ...string) (*Process, error) {
	log, err := os.CreateTemp(c.Dir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.Background(), command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, childAttributes()
	// Inside a pod or behind a proxy, the inherited environment would lead a child off loopback.
	cmd.Env = append(os.Environ(), "KUBERNETES_SERVICE_HOST=", "KUBERNETES_SERVICE_PORT=", "NO_PROXY=*")
	p := &Process{Port: port, name: name, logPath: log.Name(), client: c.anonymous, cmd: cmd, exited: make(chan struct{})}

	started := make(chan error)
	go p.run(started)
	if err := <-started; err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", name, err), log.Close())
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.processes = append(c.processes, p)
	return p, log.Close()
}

func (p *Process) run(started chan<- error) {
	// Linux sends the parent-death signal when the starting thread ends, so hold on to that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	p.Started = time.Now()
	err := p.cmd.Start()
	started <- err
	if err == nil {
		p.exitErr = p.cmd.Wait()
		close(p.exited)
	}
}

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait is for a process that should end by itself. It returns its exit status as exec.Cmd does.
func (p *Process) Wait(ctx context.Context) error {
	select {
	case <-p.exited:
		p.exitExpected.Store(true)
		return p.exitErr
	case <-ctx.Done():
		return fmt.Errorf("%s is still running: %w", p.name, ctx.Err())
	}
}

// Stop ends the process with SIGTERM. It reports an earlier exit that nobody asked for, a data race
// or panic in the log, and a process that had to be killed.
func (p *Process) Stop() error { return p.end(syscall.SIGTERM) }

// Kill is Stop with SIGKILL.
func (p *Process) Kill() error { return p.end(syscall.SIGKILL) }

// Pause suspends the process with SIGSTOP, as a long garbage collection or CPU throttling would.
func (p *Process) Pause() error { return p.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume continues a paused process with SIGCONT.
func (p *Process) Resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

func (p *Process) end(signal syscall.Signal) error {
	if p.IsRunning() {
		p.exitExpected.Store(true)
		if err := p.cmd.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("signal %s: %w", p.name, err)
		}
	}
	select {
	case <-p.exited:
		return p.faults()
	case <-time.After(stopTimeout):
		return errors.Join(fmt.Errorf("%s outlived signal %q by %s", p.name, signal, stopTimeout), p.cmd.Process.Kill())
	}
}

// IsRunning is false once the process has exited.
func (p *Process) IsRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *Process) faults() error {
	log := p.Log()
	for _, sign := range []string{"DATA RACE", "\npanic: ", "\nfatal error: "} {
		if at := strings.Index(log, sign); at >= 0 {
			return fmt.Errorf("%s logged:\n%.8000s", p.name, log[at:])
		}
	}
	if !p.exitExpected.Load() {
		return fmt.Errorf("%s exited unexpectedly (%s):\n%s", p.name, p.cmd.ProcessState, p.logTail())
	}
	return nil
}

// Log is everything that the process has printed, or the reason why that cannot be read.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (p *Process) logTail() string {
	const lines = 30
	all := strings.SplitAfter(p.Log(), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "")
}

// Get fetches a path such as /metrics or /debug/pprof/heap from the process's secure port.
func (p *Process) Get(ctx context.Context, path string) (body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, loopbackURL("https", p.Port)+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, response.Body.Close()) }()
	body, err = io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s %s: %s: %s", p.name, path, response.Status, body)
	}
	return body, err
}

// WaitReady waits until the process passes its /readyz check.
func (p *Process) WaitReady(ctx context.Context) error {
	return p.waitUntil(ctx, func(ctx context.Context) error {
		_, err := p.Get(ctx, "/readyz")
		return err
	})
}

// WaitForLog waits until the process has printed the text.
func (p *Process) WaitForLog(ctx context.Context, text string) error {
	return p.waitUntil(ctx, func(context.Context) error {
		if !strings.Contains(p.Log(), text) {
			return fmt.Errorf("it has not logged %q", text)
		}
		return nil
	})
}

// waitUntil polls until probe succeeds, and gives up at once if the process ends.
func (p *Process) waitUntil(ctx context.Context, probe func(context.Context) error) error {
	var failure error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) {
		if !p.IsRunning() {
			return false, errors.New(p.cmd.ProcessState.String())
		}
		err := probe(ctx)
		// A probe that the timeout interrupted does not say why the process is not ready.
		if failure == nil || ctx.Err() == nil {
			failure = err
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("%s is not ready: %w\n%s", p.name, errors.Join(err, failure), p.logTail())
	}
	return nil
}

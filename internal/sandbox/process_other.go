//go:build !linux

package sandbox

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// There is no parent-death signal here. A child stays in our process group, where Ctrl-C reaches it.
func childAttributes() *syscall.SysProcAttr { return nil }

// Usage measures a running process. ps knows no peak, so PeakRSS is the present size.
func (p *Process) Usage() (Usage, error) {
	out, err := exec.Command("ps", "-o", "cputime=", "-o", "rss=", "-p", strconv.Itoa(p.cmd.Process.Pid)).Output()
	if err != nil {
		return Usage{}, fmt.Errorf("ps: %w", err)
	}
	var minutes, kibibytes int64
	var seconds float64
	if _, err := fmt.Sscanf(string(out), "%d:%f %d", &minutes, &seconds, &kibibytes); err != nil {
		return Usage{}, fmt.Errorf("ps printed %q: %w", out, err)
	}
	cpu := time.Duration(minutes)*time.Minute + time.Duration(seconds*float64(time.Second))
	return Usage{CPU: cpu, RSS: kibibytes << 10, PeakRSS: kibibytes << 10}, nil
}

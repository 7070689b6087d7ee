package sandbox

import (
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A child has its own process group, so that Ctrl-C reaches only us and we end it in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// Usage measures a running process.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		return Usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	if err != nil {
		return Usage{}, err
	}
	cpu := time.Duration(stat.CPUTime() * float64(time.Second))
	return Usage{CPU: cpu, RSS: int64(status.VmRSS), PeakRSS: int64(status.VmHWM)}, nil
}

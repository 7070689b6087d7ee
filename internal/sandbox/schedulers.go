package sandbox

import "slices"

const schedulerProcess = "scheduler"

// StartScheduler starts our scheduler, and does not wait for it. It runs as the administrator and
// without leader election unless args say otherwise, as --kubeconfig=PATH and --leader-elect do.
func (c *Cluster) StartScheduler(args ...string) (*Process, error) {
	binary, err := SchedulerBinary()
	if err != nil {
		return nil, err
	}
	return c.StartSchedulerCommand([]string{binary}, args...)
}

// StartStockScheduler is StartScheduler for kube-scheduler, with its client rate limit lifted.
// Given --config, kube-scheduler takes its kubeconfig and rate limit from that file instead.
func (c *Cluster) StartStockScheduler(args ...string) (*Process, error) {
	return c.StartSchedulerCommand(append(c.serverCommand("kube-scheduler"), noRateLimit), args...)
}

// StartSchedulerCommand is StartScheduler for any command that takes kube-scheduler's flags.
func (c *Cluster) StartSchedulerCommand(command []string, args ...string) (*Process, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	return c.launch(schedulerProcess, port, slices.Concat(command, c.servingFlags(port), []string{
		"--kubeconfig=" + c.Kubeconfig,
		"--leader-elect=false",
		"--authorization-always-allow-paths=/healthz,/livez,/readyz,/configz,/metrics,/metrics/*,/debug/*",
	}, args)...)
}

package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"gpusched.io/gpusched/internal/fleet"
	"gpusched.io/gpusched/internal/sandbox"
)

// snapshot returns the scenario's starting state, building it unless stateDir has it already.
func (s scenario) snapshot(ctx context.Context, stateDir string) (dir string, err error) {
	fingerprint, err := s.fingerprint()
	if err != nil {
		return "", err
	}
	// Scenarios that differ only in their policy share a state.
	dir = filepath.Join(stateDir, fingerprint)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}

	log.Printf("%s: creating %d nodes and %d pods", s.name, s.nodes, s.pods)
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if err := s.populate(ctx, cluster); err != nil {
		return "", err
	}
	// An interrupted copy must not pass for a snapshot.
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := cluster.SaveSnapshot(partial); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}

// fingerprint changes with the scenario and with the builders that it uses.
func (s scenario) fingerprint() (string, error) {
	samples := []any{s.nodes, s.pods, s.busyGPUs, pools, s.machine("sample"), fleet.Classes(), fleet.Pod("sample")}
	if s.isVaried && s.spread != nil {
		samples = append(samples, s.spread.baseline)
	} else if s.isVaried {
		samples = append(samples, s.name)
	}
	for _, need := range s.needs {
		samples = append(samples, fleet.Claim("sample", need))
	}
	encoded, err := json.Marshal(samples)
	return fmt.Sprintf("%.6x", sha256.Sum256(encoded)), err
}

func (s scenario) populate(ctx context.Context, cluster *sandbox.Cluster) error {
	if err := cluster.AddClasses(ctx); err != nil {
		return err
	}
	// Machines are built as they are sent: a thousand MIG nodes at once take gigabytes.
	err := sandbox.InParallel(ctx, indexes(s.nodes), func(ctx context.Context, i int) error {
		machine := s.machine(nodeName(i))
		if s.node != nil {
			machine = s.node(i, machine)
		}
		machine = machine.WithLabels(map[string]string{poolLabel: pools[i%len(pools)]})
		if err := cluster.AddMachines(ctx, machine); err != nil || len(s.busyGPUs) == 0 {
			return err
		}
		return occupy(ctx, cluster.Client, machine, s.busyGPUs[i%len(s.busyGPUs)])
	})
	if err == nil && s.before != nil {
		err = s.before(ctx, cluster, s)
	}
	if err != nil || s.arrives {
		return err
	}
	return sandbox.InParallel(ctx, indexes(s.pods), func(ctx context.Context, i int) error {
		var need fleet.Part
		if s.need != nil {
			need = s.need(i)
		} else if len(s.needs) > 0 {
			need = s.needs[i%len(s.needs)]
		}
		_, err := enqueue(ctx, cluster.Client, fmt.Sprintf("queued-%04d", i), need, s.pod)
		return err
	})
}

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

func indexes(count int) []int {
	all := make([]int, count)
	for i := range all {
		all[i] = i
	}
	return all
}

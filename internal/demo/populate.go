package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"path/filepath"
	"time"

	"gpusched.io/gpusched/internal/fabric"
	"gpusched.io/gpusched/internal/sandbox"
)

// populate installs the scheduler and the fleet. It then applies the files one at a time, so that a
// later example finds the earlier ones placed.
func populate(ctx context.Context, cluster *sandbox.Cluster, files []string) error {
	root, err := sandbox.RepoRoot()
	if err != nil {
		return err
	}
	definitions, err := yamlFiles(filepath.Join(root, "manifests", "crds"))
	if err != nil {
		return err
	}
	if err := errors.Join(cluster.ApplyFiles(ctx, definitions...), cluster.AddClasses(ctx), cluster.AddMachines(ctx, mixedFleet()...)); err != nil {
		return err
	}
	log.Print("Starting the scheduler.")
	if err := startScheduler(ctx, cluster); err != nil {
		return err
	}
	// The outside controller gives the rack of the node without GPUs a chassis of four.
	if err := fabric.Start(ctx, cluster.Config, "fabric.example.com", map[string]int{"cpu-a": 4}); err != nil {
		return err
	}
	for _, file := range files {
		log.Printf("Applying %s", file)
		if err := cluster.ApplyFiles(ctx, file); err != nil {
			return err
		}
		if err := settle(ctx, cluster.Client, 300*time.Millisecond); err != nil {
			return err
		}
	}
	// Long enough for a refused pod's backoff.
	return settle(ctx, cluster.Client, 2*time.Second)
}

func startScheduler(ctx context.Context, cluster *sandbox.Cluster) error {
	kubeconfig, err := cluster.InstallSchedulerAccount(ctx)
	if err != nil {
		return err
	}
	port, err := sandbox.FreePort()
	if err != nil {
		return err
	}
	scheduler, err := cluster.StartScheduler("--kubeconfig="+kubeconfig, fmt.Sprintf("--admission-url=https://127.0.0.1:%d", port))
	if err != nil {
		return err
	}
	// By then its webhooks are in effect.
	return scheduler.WaitForLog(ctx, "Caught up with the cluster")
}

// yamlFiles lists the YAML files at or under a path, in lexical order.
func yamlFiles(root string) (files []string, err error) {
	if root == "" {
		return nil, nil
	}
	err = filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if extension := filepath.Ext(path); extension == ".yaml" || extension == ".yml" {
			files = append(files, path)
		}
		return err
	})
	return files, err
}

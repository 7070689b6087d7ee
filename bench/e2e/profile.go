package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/google/pprof/profile"
	"golang.org/x/sync/errgroup"

	"gpusched.io/gpusched/internal/sandbox"
)

// profileCPU samples a scheduler from when it first listens until save is called. /debug/pprof wants
// the duration in advance, so this takes short profiles back to back and merges them.
func profileCPU(ctx context.Context, scheduler *sandbox.Process, path string) (save func() error) {
	var stop atomic.Bool
	var parts []*profile.Profile
	var sampler errgroup.Group
	sampler.Go(func() error {
		for !stop.Load() {
			encoded, err := scheduler.Get(ctx, "/debug/pprof/profile?seconds=3")
			if errors.Is(err, syscall.ECONNREFUSED) {
				time.Sleep(10 * time.Millisecond)
				continue
			} else if err != nil {
				return err
			}
			part, err := profile.ParseData(encoded)
			if err != nil {
				return err
			}
			parts = append(parts, part)
		}
		return nil
	})
	return func() error {
		stop.Store(true)
		if err := sampler.Wait(); err != nil {
			return fmt.Errorf("CPU profile: %w", err)
		}
		return writeMerged(parts, path)
	}
}

func writeMerged(parts []*profile.Profile, path string) error {
	merged, err := profile.Merge(parts)
	if err != nil {
		return fmt.Errorf("CPU profile: %w", err)
	}
	var encoded bytes.Buffer
	if err := merged.Write(&encoded); err != nil {
		return err
	}
	return os.WriteFile(path, encoded.Bytes(), 0o644)
}

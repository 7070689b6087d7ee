package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func pickOne[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

// pickMatching returns a random item that satisfies matches, or errNoTarget.
func pickMatching[T any](random *rand.Rand, items []T, matches func(T) bool) (item T, err error) {
	candidates := slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !matches(item) })
	if len(candidates) == 0 {
		return item, errNoTarget
	}
	return pickOne(random, candidates...), nil
}

func sleepUpTo(ctx context.Context, random *rand.Rand, maxDuration time.Duration) {
	sleepFor(ctx, time.Duration(random.Int64N(int64(maxDuration))))
}

func sleepFor(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

// retryUntilSuccess calls attempt until it returns nil, for at most retryTimeout.
func retryUntilSuccess(ctx context.Context, attempt func() error) error {
	deadline := time.Now().Add(retryTimeout)
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if apierrors.IsInvalid(err) || ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("last attempt: %w", err)
		}
		sleepFor(ctx, retryInterval)
	}
}

// retryWhileExists is retryUntilSuccess for a request whose object another action may delete.
func retryWhileExists(ctx context.Context, attempt func() error) error {
	return retryUntilSuccess(ctx, func() error { return ignoreError(attempt(), apierrors.IsNotFound) })
}

func ignoreError(err error, isIgnored func(error) bool) error {
	if isIgnored(err) {
		return nil
	}
	return err
}

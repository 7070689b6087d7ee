package claims

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// backoff gives up after about a second and a half. The pod then returns to the queue.
var backoff = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Jitter: 0.3, Steps: 8}

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// final marks an error, if there is one, as not worth another try.
func final(err error) error {
	if err == nil {
		return nil
	}
	return finalError{err}
}

// persist repeats a write for as long as another try could end differently.
func persist(ctx context.Context, write func() error) error {
	return retry.OnError(backoff, func(err error) bool {
		return ctx.Err() == nil && !errors.As(err, &finalError{}) &&
			(!refused(err) || apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err))
	}, write)
}

// refused is true if a write certainly did not commit. After a timeout or a lost reply it may have, or may yet.
func refused(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code >= http.StatusBadRequest && status.Status().Code < http.StatusInternalServerError
}

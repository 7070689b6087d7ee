package admission

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// pathSecrets has the secret that ends each webhook's path, and keeps other pods from making it hold devices.
// The API server quotes the URL of a failed call to its client, so the secrets are replaced after such a failure.
type pathSecrets struct {
	mutex sync.Mutex
	key   string
	// previousKey is accepted too, until two probes have shown that the API server uses key.
	previousKey       string
	confirmationCount int
	isExposed         bool
}

// confirmationsPerRotation exceeds one, so that the API servers which a probe did not meet can catch up.
const confirmationsPerRotation = 2

func deriveSecret(key, webhookName string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(webhookName))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

func (p *pathSecrets) getCurrent(webhookName string) string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return deriveSecret(p.key, webhookName)
}

func (p *pathSecrets) isValid(webhookName, secret string) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	matches := func(key string) bool {
		return key != "" && hmac.Equal([]byte(secret), []byte(deriveSecret(key, webhookName)))
	}
	return matches(p.key) || matches(p.previousKey)
}

func (p *pathSecrets) markExposed() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.isExposed = true
}

// watchForPauses marks the secrets as exposed after the process has not run for as long as the shortest webhook timeout.
// A call that timed out meanwhile may never reach a handler, or may not look cancelled to it.
func (p *pathSecrets) watchForPauses(ctx context.Context) {
	const checkInterval, shortestTimeout = 200 * time.Millisecond, time.Second
	checkedAt := time.Now()
	wait.UntilWithContext(ctx, func(context.Context) {
		if time.Since(checkedAt) >= shortestTimeout {
			p.markExposed()
		}
		checkedAt = time.Now()
	}, checkInterval)
}

// rotateIfExposed waits for the previous rotation to end.
func (p *pathSecrets) rotateIfExposed() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.isExposed && p.previousKey == "" {
		p.previousKey, p.key, p.confirmationCount, p.isExposed = p.key, rand.Text(), 0, false
	}
}

func (p *pathSecrets) confirmRotation() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.confirmationCount++; p.confirmationCount >= confirmationsPerRotation {
		p.previousKey = ""
	}
}

// Package client configures the generated client from the environment, and repeats calls through an outage.
package client

import (
	"context"
	"errors"
	"log"
	"math/rand"
	"net/http"
	"net/url"
	"os"
	"time"

	"example/leasebus"
)

// New returns a client of LEASEBUS_URL that sends LEASEBUS_API_KEY.
func New() *leasebus.APIClient {
	config := leasebus.NewConfiguration()
	config.Servers[0].URL = "http://localhost:8470"
	if url := os.Getenv("LEASEBUS_URL"); url != "" {
		config.Servers[0].URL = url
	}
	if key := os.Getenv("LEASEBUS_API_KEY"); key != "" {
		config.AddDefaultHeader("Authorization", "Bearer "+key)
	}
	config.HTTPClient = &http.Client{Timeout: 45 * time.Second} // longer than the worker's wait
	return leasebus.NewAPIClient(config)
}

// Problem returns the refusal that err holds, if it holds one.
func Problem(err error) (problem leasebus.Problem, ok bool) {
	var refusal *leasebus.GenericOpenAPIError
	if errors.As(err, &refusal) {
		problem, ok = refusal.Model().(leasebus.Problem)
	}
	return problem, ok
}

// Repeat makes a call until the service answers it or ctx ends. Every call is safe to repeat with the same body.
func Repeat(ctx context.Context, call func() (*http.Response, error)) error {
	jitter := rand.New(rand.NewSource(time.Now().UnixNano()))
	for pause := 50 * time.Millisecond; ; {
		response, err := call()
		if ctx.Err() != nil || !isOutage(response, err) {
			return err
		}
		if pause == 50*time.Millisecond {
			log.Print("Leasebus is unavailable. Trying again.") // not err, whose URL may hold a receipt
		}
		time.Sleep(pause/2 + time.Duration(jitter.Int63n(int64(pause/2))))
		if pause < time.Second {
			pause *= 2
		}
	}
}

func isOutage(response *http.Response, err error) bool {
	if err == nil {
		return false
	}
	if response == nil {
		var unanswered *url.Error
		return errors.As(err, &unanswered)
	}
	if problem, ok := Problem(err); ok {
		return problem.Code == "unavailable"
	}
	var whole *leasebus.GenericOpenAPIError
	wasCutShort := !errors.As(err, &whole)
	return wasCutShort || response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= 500 // a proxy's
}

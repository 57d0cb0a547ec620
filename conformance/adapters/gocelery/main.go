// The conformance adapter for gocelery. The suite runs it as `adapter ROLE`.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/gocelery/gocelery"
)

type Settings struct {
	BrokerURL   string         `json:"broker_url"`
	Queue       string         `json:"queue"`
	ProbeURL    string         `json:"probe_url"`
	Concurrency int            `json:"concurrency"`
	Tasks       map[string]any `json:"tasks"`
}

type Request struct {
	Task   string         `json:"task"`
	Args   []any          `json:"args"`
	Kwargs map[string]any `json:"kwargs"`
}

func main() {
	var settings Settings
	check(json.Unmarshal([]byte(os.Getenv("CELERY_CONFORM")), &settings))
	roles := map[string]func(Settings){"producer": produce, "worker": work}
	roles[os.Args[1]](settings)
}

// newClient keeps results on the broker, because a worker cannot do without a backend.
func newClient(settings Settings) *gocelery.CeleryClient {
	var broker gocelery.CeleryBroker
	var backend gocelery.CeleryBackend
	if url := settings.BrokerURL; strings.HasPrefix(url, "redis") {
		pool := gocelery.NewRedisPool(url)
		broker = &gocelery.RedisCeleryBroker{Pool: pool, QueueName: settings.Queue}
		backend = gocelery.NewRedisBackend(pool)
	} else {
		// On RabbitMQ the library has one queue, `celery`.
		broker, backend = gocelery.NewAMQPCeleryBroker(url), gocelery.NewAMQPCeleryBackend(url)
	}
	client, err := gocelery.NewCeleryClient(broker, backend, settings.Concurrency)
	check(err)
	return client
}

func produce(settings Settings) {
	client := newClient(settings)
	requests := json.NewDecoder(os.Stdin)
	requests.UseNumber() // Or the adapter, not the library, would round large integers.
	reply("ready", true)
	for {
		var request Request
		err := requests.Decode(&request)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		if result, err := send(client, request); err != nil {
			reply("error", err.Error())
		} else {
			reply("id", result.TaskID)
		}
	}
}

func send(client *gocelery.CeleryClient, request Request) (*gocelery.AsyncResult, error) {
	switch {
	case request.Kwargs == nil:
		return client.Delay(request.Task, request.Args...)
	case request.Args == nil:
		return client.DelayKwargs(request.Task, request.Kwargs)
	}
	return nil, errors.New("gocelery has no call with both positional and keyword arguments")
}

func work(settings Settings) {
	client := newClient(settings)
	for name := range settings.Tasks {
		client.Register(name, probe(settings.ProbeURL, name))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	reply("ready", true)
	client.StartWorkerWithContext(ctx)
	client.WaitForStopWorker()
}

// probe takes only the token. The library gives a task a fixed number of positional arguments
// or else keyword arguments alone, and a task of the first kind has no way to fail.
func probe(url, name string) func(token string) any {
	return func(token string) any {
		report, err := json.Marshal(map[string]any{
			"token": token, "task": name, "args": []any{}, "kwargs": map[string]any{},
		})
		check(err)
		response, err := http.Post(url, "application/json", bytes.NewReader(report))
		check(err)
		defer response.Body.Close()
		var answer struct{ Value any }
		check(json.NewDecoder(response.Body).Decode(&answer))
		return answer.Value
	}
}

func reply(key string, value any) {
	line, err := json.Marshal(map[string]any{key: value})
	check(err)
	fmt.Printf("@conform %s\n", line)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

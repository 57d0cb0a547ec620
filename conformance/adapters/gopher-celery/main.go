// The conformance adapter for gopher-celery. The suite runs it as `adapter ROLE`.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"

	kitlog "github.com/go-kit/log"
	"github.com/gomodule/redigo/redis"
	celery "github.com/marselester/gopher-celery"
	celeryredis "github.com/marselester/gopher-celery/redis"
)

// Settings are those of the suite's settings that the claimed features can bring.
type Settings struct {
	BrokerURL   string         `json:"broker_url"`
	Queue       string         `json:"queue"`
	Protocol    int            `json:"protocol"`
	ProbeURL    string         `json:"probe_url"`
	Concurrency int            `json:"concurrency"`
	Tasks       map[string]any `json:"tasks"`
}

func main() {
	var settings Settings
	if err := json.Unmarshal([]byte(os.Getenv("CELERY_CONFORM")), &settings); err != nil {
		log.Fatalf("CELERY_CONFORM: %v", err)
	}
	roles := map[string]func(Settings) error{"producer": produce, "worker": work}
	if err := roles[os.Args[1]](settings); err != nil {
		log.Fatal(err)
	}
}

// newApp leaves at the library's defaults whatever the suite does not set.
func newApp(settings Settings, options ...celery.Option) *celery.App {
	pool := &redis.Pool{
		Dial: func() (redis.Conn, error) { return redis.DialURL(settings.BrokerURL) },
	}
	return celery.NewApp(append(options,
		celery.WithBroker(celeryredis.NewBroker(celeryredis.WithPool(pool))),
		// The suite shows the library's log beside a failure.
		celery.WithLogger(kitlog.NewLogfmtLogger(os.Stderr)),
	)...)
}

// reply writes one line for the suite. Go does not buffer standard output, so it needs no flush.
func reply(key string, value any) {
	line, err := json.Marshal(map[string]any{key: value})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("@conform %s\n", line)
}

// The worker role of the gopher-celery adapter.

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os/signal"
	"syscall"

	celery "github.com/marselester/gopher-celery"
)

// Report tells the suite what the library gave the task.
// It has no id, because gopher-celery does not tell a task its id.
type Report struct {
	Token  any            `json:"token"`
	Task   string         `json:"task"`
	Args   []any          `json:"args"`
	Kwargs map[string]any `json:"kwargs"`
}

// Answer tells the task how to end. The library stores no results, so the value is not read.
type Answer struct {
	Do      string `json:"do"`
	Message string `json:"message"`
}

// work registers the probe under every name, and runs the library's loop.
func work(settings Settings) error {
	app := newApp(settings, celery.WithMaxWorkers(settings.Concurrency))
	for name := range settings.Tasks {
		app.Register(name, settings.Queue, probe(settings.ProbeURL))
	}

	// The library stops when its context ends, and leaves signals to the application.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	reply("ready", true)
	return app.Run(ctx)
}

// probe is the only task: it reports its call to the suite, and obeys the answer.
func probe(url string) celery.TaskF {
	return func(ctx context.Context, call *celery.TaskParam) error {
		if len(call.Args()) == 0 {
			return errors.New("the first argument, the token, is missing")
		}
		report := Report{
			Token:  call.Args()[0],
			Task:   ctx.Value(celery.ContextKeyTaskName).(string),
			Args:   call.Args()[1:],
			Kwargs: call.Kwargs(),
		}
		// A nil map is an empty one to a Go task, but encoding/json would write it as null.
		if report.Kwargs == nil {
			report.Kwargs = map[string]any{}
		}

		answer, err := ask(url, report)
		if err != nil {
			return err
		}
		if answer.Do == "raise" {
			return errors.New(answer.Message)
		}
		return nil
	}
}

// ask has no timeout and ignores the task's context: the suite holds a task by answering late.
func ask(url string, report Report) (Answer, error) {
	var answer Answer
	body, err := json.Marshal(report)
	if err != nil {
		return answer, err
	}
	response, err := http.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}

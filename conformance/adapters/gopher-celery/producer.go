// The producer role of the gopher-celery adapter.

package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	celery "github.com/marselester/gopher-celery"
)

// Request is a `send`, the only request that the claimed features bring.
type Request struct {
	Task    string         `json:"task"`
	Args    []any          `json:"args"`
	Kwargs  map[string]any `json:"kwargs"`
	Options struct {
		Expires any `json:"expires"`
	} `json:"options"`
}

// produce answers each request on standard input, until that ends.
func produce(settings Settings) error {
	var options []celery.Option
	if settings.Protocol != 0 {
		options = append(options, celery.WithTaskProtocol(settings.Protocol))
	}
	app := newApp(settings, options...)

	requests := json.NewDecoder(os.Stdin)
	requests.UseNumber() // Or the adapter, not the library, would round large integers.
	reply("ready", true)
	for {
		var request Request
		if err := requests.Decode(&request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := send(app, settings.Queue, request); err != nil {
			reply("error", err.Error())
		} else {
			reply("id", nil) // The library does not tell its caller the id.
		}
	}
}

func send(app *celery.App, queue string, request Request) error {
	expires, err := moment(request.Options.Expires)
	if err != nil {
		return err
	}
	call := celery.AsyncParam{Args: request.Args, Kwargs: request.Kwargs, Expires: expires}
	return app.ApplyAsync(request.Task, queue, &call)
}

// moment reads a time or a number of seconds from now. The zero time means never.
func moment(option any) (time.Time, error) {
	switch value := option.(type) {
	case string:
		return time.Parse(time.RFC3339, value)
	case json.Number:
		delay, err := time.ParseDuration(value.String() + "s")
		return time.Now().Add(delay), err
	}
	return time.Time{}, nil
}

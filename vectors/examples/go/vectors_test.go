package client

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
)

// check runs every vector of a kind whose input and output are plain JSON.
func check[Output comparable](t *testing.T, kind string, run func(map[string]string) Output) {
	var file struct {
		Vectors []struct {
			Name         string
			Requirements []string
			Input        map[string]string
			Expected     Output
		}
	}
	text, err := os.ReadFile("../../v1/" + kind + ".json")
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil || len(file.Vectors) == 0 {
		t.Fatalf("no vectors of the kind %s: %v", kind, err)
	}
	for _, vector := range file.Vectors {
		t.Run(vector.Name, func(t *testing.T) {
			if got := run(vector.Input); got != vector.Expected {
				t.Errorf("%v: expected %#v, got %#v", vector.Requirements, vector.Expected, got)
			}
		})
	}
}

func TestTopic(t *testing.T) {
	type output struct {
		Binding string
		Matches bool
	}
	check(t, "topic", func(input map[string]string) output {
		pattern := TopicPattern(input["binding_key"])
		return output{
			Binding: strings.Join([]string{input["binding_key"], pattern, input["queue"]}, Separator),
			Matches: regexp.MustCompile(pattern).MatchString(input["routing_key"]),
		}
	})
}

func TestReadTime(t *testing.T) {
	type output struct {
		Milliseconds int64 `json:"unix_milliseconds"`
	}
	check(t, "read-time", func(input map[string]string) output {
		moment, err := ParseTime(input["text"])
		if err != nil {
			t.Error(err)
		}
		return output{moment.UnixMilli()}
	})
}

// Package client has two functions of a Celery client, for vectors_test.go to check.
package client

import (
	"regexp"
	"strings"
	"time"
)

// Separator joins the parts of a binding on Redis.
const Separator = "\x06\x16"

// ParseTime reads a time from a header. One without an offset is UTC (LIFE-012, LIFE-013).
func ParseTime(text string) (time.Time, error) {
	if moment, err := time.Parse(time.RFC3339, text); err == nil {
		return moment, nil
	}
	return time.Parse("2006-01-02T15:04:05", text)
}

var notAlphanumeric = regexp.MustCompile(`[[:punct:] ]`)

// TopicPattern gives the regular expression of a topic binding on Redis (ROUTE-007).
func TopicPattern(bindingKey string) string {
	words := strings.Split(bindingKey, ".")
	for i, word := range words {
		switch word {
		case "*":
			words[i] = `[^\.]+`
		case "#":
			words[i] = `.*?`
		default:
			words[i] = notAlphanumeric.ReplaceAllString(word, `\$0`)
		}
	}
	return "^" + strings.Join(words, `\.`) + "$"
}

module adapter

go 1.21

require (
	github.com/go-kit/log v0.2.1
	github.com/gomodule/redigo v1.8.9
	github.com/marselester/gopher-celery v1.0.0
)

require (
	github.com/go-logfmt/logfmt v0.6.0 // indirect
	github.com/google/uuid v1.3.0 // indirect
	golang.org/x/sync v0.1.0 // indirect
)

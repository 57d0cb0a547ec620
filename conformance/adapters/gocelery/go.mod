module adapter

go 1.21

require github.com/gocelery/gocelery v0.0.0-20201111034804-825d89059344

require (
	github.com/gomodule/redigo v2.0.0+incompatible // indirect
	github.com/satori/go.uuid v1.2.1-0.20181028125025-b2ce2384e17b // indirect
	github.com/streadway/amqp v0.0.0-20190827072141-edfb9018d271 // indirect
)

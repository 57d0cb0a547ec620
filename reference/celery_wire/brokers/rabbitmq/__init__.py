"""RabbitMQ as a broker (spec chapter 4)."""

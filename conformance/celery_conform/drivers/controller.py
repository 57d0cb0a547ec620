"""The driver for the controller role."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from celery_conform.drivers.base import Driver
from celery_conform.drivers.broadcasts import REQUESTS, Subscription, send_reply
from celery_conform.spec.schemas import assert_valid
from celery_conform.wire.messages import Fields


@dataclass
class Controller(Driver):
    """Makes the implementation send control commands. The suite replies as the workers would."""

    @cached_property
    def requests(self) -> Subscription:
        return Subscription(self.wire.subscribe(REQUESTS, ""))

    def start(
        self, command: str, arguments: Mapping[str, Any] | None = None, **options: Any
    ) -> Fields:
        """Has the library broadcast a command, and gives the request as a worker gets it."""
        self.requests.forget()
        usual = {"reply": True, "timeout": self.adapter.timeout}
        self.adapter.request(
            "broadcast", command=command, arguments=arguments or {}, **(usual | options)
        )
        request: Fields = self.adapter.until(self.requests.messages, "a request")[0].payload
        assert_valid("control-request", request)
        return request

    def answer(self, request: Fields, node: str, value: Any) -> None:
        send_reply(self.wire, request, node, value)

    def finish(self) -> Any:
        """Waits for the library's call to return, and gives the replies that it collected."""
        reply = self.adapter.reply()
        if "error" in reply:
            raise AssertionError(f"the call to return, but the library said: {reply['error']}")
        return reply["replies"]

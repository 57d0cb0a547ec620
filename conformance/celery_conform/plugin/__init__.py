"""The pytest plugin and its options. It loads the rest of the suite only if `--impl` is given."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("conformance", "Celery Wire conformance")
    group.addoption(
        "--impl", help="a bundled adapter, such as reference or celery, or a manifest's path"
    )
    group.addoption(
        "--against",
        action="append",
        choices=["celery", "celery-5.5", "celery-5.6"],
        help="run with this real Celery as the peer, in place of the conformance cases",
    )
    group.addoption(
        "--broker",
        action="append",
        choices=["redis", "rabbitmq"],
        help="the broker to check on (default: both)",
    )
    group.addoption(
        "--brokers-from",
        choices=["auto", "docker", "local"],
        default="auto",
        help="run brokers in containers or as local processes (default: auto, preferring Docker)",
    )
    group.addoption("--redis-image", help="the Redis image for --brokers-from=docker")
    group.addoption("--rabbitmq-image", help="the RabbitMQ image for --brokers-from=docker")
    group.addoption("--redis-url", metavar="URL", help="use this empty Redis, and start none")
    group.addoption("--amqp-url", metavar="URL", help="use this empty RabbitMQ, and start none")
    group.addoption(
        "--amqp-management-url", metavar="URL", help="the management API of that RabbitMQ"
    )
    group.addoption("--report-html", metavar="PATH", help="write the report as one web page")
    group.addoption("--report-json", metavar="PATH", help="write verdicts and cases as JSON")
    group.addoption(
        "--timeout-scale",
        type=float,
        default=1.0,
        help="multiplies every timeout; raise it on a slow machine (default: 1)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "checks(*ids, needs=(), only=None): the requirements that a conformance case checks, "
        "the other features that it uses, and the one broker that it is for",
    )
    if config.getoption("impl"):
        from celery_conform.plugin.run import register_plugins

        register_plugins(config)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("impl") and any(item.get_closest_marker("checks") for item in items):
        raise pytest.UsageError(
            "say what to check: --impl=reference, --impl=celery or --impl=PATH/manifest.toml"
        )

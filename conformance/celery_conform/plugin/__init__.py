"""The pytest plugin and its options. It loads the rest of the suite only if `--impl` is given."""

from collections.abc import Generator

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


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """Gives -n its default before pytest-xdist reads it."""
    is_unset = config.getoption("numprocesses", 0) is None and not config.getoption("tx")
    if config.getoption("impl") and is_unset and not hasattr(config, "workerinput"):
        from celery_conform.plugin.parallel import default_processes

        config.option.numprocesses = default_processes(config)
    return (yield)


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

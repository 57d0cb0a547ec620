"""Sets up a conformance run: the manifest, the brokers, the harness and the other plugins."""

import gc
from collections.abc import Iterator
from functools import cached_property

import pytest

from celery_conform.adapters.install import InstallError, in_writable_folder, install
from celery_conform.adapters.manifest import Manifest, ManifestError, load_manifest
from celery_conform.harness.case import CaseHarness
from celery_conform.harness.run import RunHarness
from celery_conform.plugin.against import AgainstPlugin
from celery_conform.plugin.collection import CollectionPlugin
from celery_conform.plugin.outcomes import HARNESS, OutcomePlugin
from celery_conform.plugin.parallel import ParallelPlugin
from celery_conform.plugin.reporting import ReportPlugin, empty_reports
from celery_conform.plugin.selection import SelectionPlugin
from celery_conform.printable import printable, printable_lines
from celery_conform.servers import ServerError
from celery_conform.spec.requirements import BROKERS, SpecError, load_spec


def register_plugins(config: pytest.Config) -> None:
    """Checks the options, and registers the plugins that make pytest run the suite."""
    # With pytest-xdist, the main process installs and reports, and the others run the cases.
    is_main = not hasattr(config, "workerinput") and not config.getoption("collectonly")
    # Before anything can be refused, so that no earlier report outlives a failed run.
    report_paths = empty_reports(config) if is_main else {}
    try:
        spec = load_spec()
        manifest = load_manifest(config.getoption("impl"), spec)
    except (SpecError, ManifestError) as error:
        raise pytest.UsageError(printable(str(error))) from error
    manifest = in_writable_folder(manifest)
    if not config.getoption("timeout_scale") > 0:
        raise pytest.UsageError("--timeout-scale must be above 0")
    if not __debug__:
        raise pytest.UsageError("python -O and PYTHONOPTIMIZE remove checks that the cases need")
    if config.option.reportchars == "fE":
        # Our summary lists failures by case id, so pytest's default list of functions is left out.
        config.option.reportchars = "N"
    # Some pika 1.x releases lack the class that replaces BlockingConnection.
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated")
    if config.getoption("against"):
        harness = HarnessPlugin(config, manifest, is_main)
        against = AgainstPlugin(config, spec, manifest, lambda: harness.run_harness, is_main)
        config.pluginmanager.register(harness, "conformance-harness")
        config.pluginmanager.register(against, "conformance-against")
        return
    collection = CollectionPlugin(config, spec, manifest)
    plugins = {
        "conformance-harness": HarnessPlugin(config, manifest, is_main),
        "conformance-collection": collection,
        "conformance-selection": SelectionPlugin(config, collection),
        "conformance-parallel": ParallelPlugin(collection),
        "conformance-outcomes": OutcomePlugin(manifest),
        "conformance-reports": ReportPlugin(config, collection, report_paths, is_main),
    }
    for name, plugin in plugins.items():
        config.pluginmanager.register(plugin, name)


class HarnessPlugin:
    """Installs the adapter, connects to provided brokers, and defines the `harness` fixture."""

    def __init__(self, config: pytest.Config, manifest: Manifest, is_main: bool) -> None:
        self.config = config
        self.manifest = manifest
        self.is_main = is_main

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if not self.is_main:
            return
        try:
            self._use_provided_brokers()
            if self.manifest.install:
                install(self.manifest)
        except (InstallError, ServerError) as error:
            raise pytest.UsageError(printable_lines(str(error))) from None

    def pytest_collection_finish(self) -> None:
        gc.freeze()  # The collected cases last for the whole run, so scanning them is wasted time.

    def _use_provided_brokers(self) -> None:
        redis, amqp, api = map(
            self.config.getoption, ["redis_url", "amqp_url", "amqp_management_url"]
        )
        if (amqp is None) != (api is None):
            raise pytest.UsageError(
                "--amqp-url and --amqp-management-url (often on port 15672) go together: only the "
                "management API can show that a RabbitMQ is empty, and keep cases apart"
            )
        if (redis or amqp) and self.config.getoption("numprocesses", None):
            raise pytest.UsageError("-n cannot be used with --redis-url or --amqp-url")
        if redis is not None:
            self.run_harness.use_redis(redis)
        if amqp is not None:
            self.run_harness.use_rabbitmq(amqp, api)

    @cached_property
    def run_harness(self) -> RunHarness:
        option = self.config.getoption
        images = {broker: option(f"{broker}_image") for broker in BROKERS}
        run_harness = RunHarness(
            self.manifest, option("brokers_from"), images, option("timeout_scale")
        )
        self.config.add_cleanup(run_harness.close)
        return run_harness

    @pytest.fixture
    def harness(self, request: pytest.FixtureRequest, broker: str) -> Iterator[CaseHarness]:
        harness = request.node.stash[HARNESS] = CaseHarness(self.run_harness, broker)
        yield harness
        harness.clear()

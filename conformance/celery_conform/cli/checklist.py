"""The `checklist` command, which lists the requirements that an implementation has to meet."""

from collections.abc import Collection

import click

from celery_conform.adapters.manifest import ManifestError, load_manifest
from celery_conform.printable import printable
from celery_conform.spec.checklist import as_json, markdown, sections, text
from celery_conform.spec.requirements import BROKERS, CORE, ROLES, Spec, load_spec

FORMATS = {"text": text, "markdown": markdown, "json": as_json}
ALL = "all"


@click.command()
@click.option("--role", "roles", type=click.Choice(ROLES), multiple=True, help="A role to list.")
@click.option(
    "--feature",
    "features",
    metavar="NAME",
    multiple=True,
    help=f"A feature to list after the core, or `{ALL}`.",
)
@click.option(
    "--broker", "brokers", type=click.Choice(BROKERS), multiple=True, help="[default: both]"
)
@click.option("--impl", metavar="MANIFEST", help="List what this manifest claims.")
@click.option("--format", type=click.Choice(list(FORMATS)), default="text", show_default=True)
def checklist(
    roles: tuple[str, ...],
    features: tuple[str, ...],
    brokers: tuple[str, ...],
    impl: str | None,
    format: str,
) -> None:
    """List the requirements for a role, its features and a broker.

    \b
        celery-conform checklist --role=worker --broker=redis --feature=eta --feature=retry
        celery-conform checklist --impl=manifest.toml --format=markdown

    --role, --feature and --broker can be repeated.
    """
    spec = load_spec()
    if impl and not (roles or features or brokers):
        try:
            manifest = load_manifest(impl, spec)
        except ManifestError as error:
            raise click.ClickException(printable(str(error))) from None
        found = sections(spec, manifest.roles, manifest.brokers)
    elif roles and not impl:
        brokers = brokers or BROKERS
        claimed = dict.fromkeys(roles, _features(spec, roles, features, brokers))
        found = sections(spec, claimed, brokers)
    else:
        raise click.UsageError("Give either --role, with any --feature and --broker, or --impl.")
    if not found:
        raise click.UsageError("That role's core has no requirements: add a feature.")
    click.echo(FORMATS[format](found), nl=False)


def _features(
    spec: Spec, roles: Collection[str], asked: Collection[str], brokers: Collection[str]
) -> Collection[str]:
    everything = sections(spec, dict.fromkeys(roles, spec.features), brokers)
    possible = dict.fromkeys([CORE, *(section.feature for section in everything)])
    for name in asked:
        if name not in (ALL, *possible):
            raise click.BadParameter(
                f"{name!r} is no feature of a {' or '.join(roles)} on {' or '.join(brokers)}. "
                f"Choose from {', '.join(possible)}.",
                param_hint="--feature",
            )
    return possible if ALL in asked else asked

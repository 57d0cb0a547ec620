"""The `init` command, which writes a manifest for an implementation's author to fill in."""

from pathlib import Path

import click

MANIFEST = """\
name = "my-client"
version = "0.1.0"

# The suite runs this in the manifest's folder, and adds the role as the last word.
command = ["./adapter"]
# install = ["go", "build", "-o", "adapter", "."]  # Runs once, before the first case.
# image = "my-client-adapter"  # Runs the command, or else the entry point, in a container.

brokers = ["redis"]  # And "rabbitmq".

# The roles that you claim, each with its features beyond the core.
[roles]
producer = []
# result-reader = ["redis-results"]
# worker = ["eta", "expires", "retry"]
# controller = []
# monitor = []

# A case listed here does not fail the run, and never counts as conforming.
# [[known_failures]]
# cases = ["producer.sends_a_body_of_three_elements"]
# reason = "Absent keyword arguments are sent as null."
"""


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Write a manifest.toml to start from, in FOLDER or here."""
    path = folder / "manifest.toml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(MANIFEST)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
    click.echo(f"Wrote {path}. Fill it in, then: celery-conform run --impl={path}")

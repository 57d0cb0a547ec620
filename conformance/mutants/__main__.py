"""The command behind `tox -e mutants`: checks that the suite catches each mutant."""

import sys
import textwrap
from fnmatch import fnmatchcase

import click

from .catalog import Mutant, load_mutants
from .runner import try_mutants
from .session import SessionError


def choose(mutants: dict[str, Mutant], patterns: tuple[str, ...]) -> dict[str, Mutant]:
    chosen: dict[str, Mutant] = {}
    for pattern in patterns or ("*",):
        matching = {
            name: mutant
            for name, mutant in mutants.items()
            if fnmatchcase(name, pattern) or fnmatchcase(mutant.requirement, pattern)
        }
        if not matching:
            raise click.UsageError(f"conformance/mutants/faults/ has no mutant for {pattern}")
        chosen |= matching
    return chosen


@click.command(context_settings={"show_default": True})
@click.argument("patterns", nargs=-1)
@click.option("--jobs", type=click.IntRange(min=1), default=8, help="Mutants on Redis at once.")
@click.option(
    "--timeout-scale",
    type=click.FloatRange(min=0, min_open=True),
    default=0.25,
    help="Multiplies the suite's timeouts on the first try. Raise it on a slow machine.",
)
@click.option("--verbose", "-v", is_flag=True, help="Show how each mutant was caught.")
def main(patterns: tuple[str, ...], jobs: int, timeout_scale: float, verbose: bool) -> None:
    """Check that the suite catches the mutants of the reference.

    PATTERNS choose mutants by name or by requirement, such as acks-early, LIFE-006 or 'FLOW-*'.
    """
    chosen = choose(load_mutants(), patterns)
    missed = []
    try:
        for name, judgement, seconds in try_mutants(chosen, jobs, timeout_scale):
            heading = f"{judgement.verdict:<11}{chosen[name].requirement:<11}{seconds:3.0f} s"
            click.echo(f"{heading}  {name}  {judgement.case}".rstrip())
            if judgement.verdict != "caught":
                missed.append(name)
            if verbose or judgement.verdict != "caught":
                click.echo(textwrap.indent(judgement.account, "    "))
    except SessionError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"\n{len(chosen) - len(missed)} of {len(chosen)} mutants caught")
    if missed:
        click.echo(f"Not caught: {' '.join(missed)}")
        sys.exit(1)


if __name__ == "__main__":
    main()

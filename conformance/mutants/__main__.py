"""The command behind `tox -e mutants`: checks that the suite catches each mutant."""

import sys
import textwrap
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click

from celery_conform.bundled_files import SPEC
from celery_conform.spec.requirements import BROKERS, parse_requirements

from .catalog import Mutant, load_mutants
from .runner import CAUGHT, run_cases, try_mutant


def baseline_failures(
    broker: str, mutants: Collection[Mutant], options: Sequence[str]
) -> list[str]:
    """Describes each of the mutants' cases that fails on the unchanged reference.

    Such a case, for example one whose timeout is too short, proves nothing about a mutant.
    """
    cases = sorted({mutant.case for mutant in mutants if mutant.broker == broker})
    results = run_cases(None, cases, broker, options) if cases else []
    return [
        f"The unchanged reference does not pass {case} on {broker}:\n{result.text}"
        for case, result in zip(cases, results, strict=True)
        if result.kind != "passed"
    ]


def coverage(mutants: Collection[Mutant]) -> str:
    """A Markdown table of how many MUSTs these mutants break, by chapter."""
    rows = []
    for chapter in sorted(SPEC.glob("*.md")):
        requirements = parse_requirements(chapter.read_text(encoding="utf-8-sig"))
        if musts := {each.id for each in requirements if each.is_must}:
            broken = [mutant.requirement for mutant in mutants if mutant.requirement in musts]
            rows.append((chapter.stem, len(broken), len(set(broken)), len(musts)))
    totals = map(sum, zip(*(row[1:] for row in rows), strict=True))
    lines = ["| Chapter | Mutants caught | MUSTs with one | MUSTs |", "|---|---|---|---|"]
    lines += [f"| {' | '.join(map(str, row))} |" for row in [*rows, ("All", *totals)]]
    return "\n".join(lines)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1)
@click.option("--jobs", type=click.IntRange(min=1), default=2, help="Mutants tried at once.")
@click.option(
    "--timeout-scale",
    type=click.FloatRange(min=0, min_open=True),
    default=0.5,
    help="Multiplies the suite's timeouts. Raise it on a slow machine.",
)
@click.option("--verbose", "-v", is_flag=True, help="Show how each mutant was caught.")
def main(names: tuple[str, ...], jobs: int, timeout_scale: float, verbose: bool) -> None:
    """Check that the suite catches the named mutants of the reference, or all of them."""
    known = load_mutants()
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(f"conformance/mutants/faults/ has no {', '.join(unknown)}")
    chosen = {name: known[name] for name in names or known}
    options = ["--brokers-from=local", f"--timeout-scale={timeout_scale}"]
    caught = []
    with ThreadPoolExecutor(jobs) as pool:
        check = partial(baseline_failures, mutants=chosen.values(), options=options)
        baselines = pool.map(check, BROKERS)
        outcomes = pool.map(partial(try_mutant, options=options), chosen.values())
        for (name, mutant), (verdict, account) in zip(chosen.items(), outcomes, strict=True):
            click.echo(f"{verdict:<11}{mutant.requirement:<12}{name}")
            if verdict == CAUGHT:
                caught.append(mutant)
            if verbose or verdict != CAUGHT:
                click.echo(textwrap.indent(account, "    "))
        faults = [fault for baseline in baselines for fault in baseline]
    if faults:
        raise click.ClickException("\n".join(faults))
    if not names:
        click.echo(f"\n{coverage(caught)}")
    click.echo(f"\n{len(caught)} of {len(chosen)} mutants caught")
    sys.exit(len(caught) < len(chosen))


if __name__ == "__main__":
    main()

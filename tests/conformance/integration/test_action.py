"""The script with which action.yml runs the suite, started as GitHub's runner starts it."""

import os
import subprocess
import sys
import textwrap

from tests.support.conform_command import ROOT, TOY, report, write_manifest


def test_a_failed_run_fails_the_step_and_still_leaves_the_reports(tmp_path):
    script = textwrap.dedent((ROOT / "action.yml").read_text().rpartition("run: |\n")[2])
    (tmp_path / "celery-conform").symlink_to(sys.prefix)
    write_manifest(tmp_path, 'producer = ["time-limits"]', command=[*TOY, "swaps"])
    variables = {
        "RUNNER_TEMP": str(tmp_path),
        "MANIFEST": "manifest.toml",
        "OPTIONS": "-k\nown_id or hard_then_soft\n\n--broker=redis\n",
        "REPORTS": "the $(reports)",
    }
    done = subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    folder = tmp_path / "the $(reports)"
    assert "producer.gives_each_task_its_own_id" in report(folder)["cases"]
    assert "This run is partial" in (folder / "report.html").read_text()
    assert "partial run" in (folder / "badge.svg").read_text()

"""The suite works from an installed package, with no checkout in reach."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.conform_command import ONE_CASE, ROOT, TOY, results, run, write_manifest


def call(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True, timeout=600)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_suite_runs_and_builds_adapters_elsewhere(tmp_path, source):
    project, environment = tmp_path / "project", tmp_path / "environment"
    built = shutil.ignore_patterns("node_modules", "target", "adapter", "__pycache__")
    for folder in ("conformance", "reference", "schemas", "spec"):
        shutil.copytree(ROOT / folder, project / folder, ignore=built)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, project)
    toy = project / "conformance" / "adapters" / "toy"
    toy.mkdir()
    shutil.copy(TOY[1], toy / "source.py")
    write_manifest(toy, install=["cp", "source.py", "made.py"], command=[TOY[0], "made.py", "none"])

    if source == "wheel":
        call("uv", "build", "--quiet", "--wheel", cwd=project)
        url = next((project / "dist").glob("*.whl")).as_uri()
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test", "--no-gpg-sign"]):
            call(*git, *words, cwd=project)
        url = f"git+{project.as_uri()}"
    call(
        "uv",
        "venv",
        "--quiet",
        "--no-project",
        f"--python={sys.executable}",
        environment,
        cwd=tmp_path,
    )
    package = f"celery-wire[conformance] @ {url}"
    call("uv", "pip", "install", "--quiet", f"--python={environment}", package, cwd=tmp_path)
    shutil.rmtree(project)

    status, output = run(
        tmp_path,
        *ONE_CASE,
        "--report-html=report.html",
        impl="toy",
        command=environment / "bin" / "celery-conform",
        env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    )
    assert status == 0, output
    assert [each["outcome"] for each in results(tmp_path)] == ["pass"]
    assert not list(environment.rglob("made.py"))

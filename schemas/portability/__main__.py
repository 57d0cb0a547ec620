"""Checks the schemas with Ajv, and compiles TypeScript and Go types that are made from them.

It fails if the types in schemas/types are not the ones that it makes.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

HERE = Path(__file__).resolve().parent
SCHEMAS = HERE.parent / "v1"
TYPES = HERE.parent / "types"
GENERATED = ("wire.ts", "wire/wire.go")
REGENERATE = "uv run tox -e schemas -- --write"
# These show that the generated types are not so loose as to take anything.
TYPE_ERRORS = [
    {"task-body-v2": [[], None, {}]},
    {"task-headers-v2": {"task": "proj.add"}},
    {"task-headers-v2": {"task": "proj.add", "id": "1", "retries": None}},
    {"result": {"status": 1, "result": None, "task_id": "1"}},
]


def run(folder: Path, *command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def load_validators() -> dict[str, Draft202012Validator]:
    schemas = {path.stem: json.loads(path.read_bytes()) for path in SCHEMAS.glob("*.json")}
    registry = [Resource.from_contents(schema) for schema in schemas.values()] @ Registry()
    return {name: Draft202012Validator(each, registry=registry) for name, each in schemas.items()}


def compare_validators(folder: Path, examples: dict[Path, Any]) -> None:
    validators = load_validators()
    ajv = json.loads(run(folder, "node", "verdicts.js", SCHEMAS))
    wrong = []
    for path, example in examples.items():
        schema, label, _ = path.parts
        ours = validators[schema].is_valid(example)
        if not ajv[str(path)] == ours == (label == "valid"):
            wrong.append(f"{path}: Ajv says {ajv[str(path)]}, and jsonschema {ours}")
    if wrong:
        sys.exit("\n".join(wrong))
    print(f"Ajv and jsonschema agree on {len(examples)} examples of {len(validators)} schemas.")


def compile_types(folder: Path, examples: dict[Path, Any]) -> None:
    valid = {
        str(path): {path.parts[0]: example}
        for path, example in examples.items()
        if path.parts[1] == "valid"
    }
    lines = ['import type { Wire } from "./wire";', "declare function take(value: Wire): void;"]
    lines += [f"take({json.dumps(value)}); // {path}" for path, value in valid.items()]
    lines += [f"// @ts-expect-error\ntake({json.dumps(value)});" for value in TYPE_ERRORS]
    (folder / "examples.ts").write_text("\n".join(lines))
    run(folder, folder / "node_modules/.bin/tsc", "--strict", "--noEmit", "examples.ts")
    (folder / "go.mod").write_text("module check\n\ngo 1.21\n")
    encoded = json.loads(run(folder, "go", "run", "recode.go", stdin=json.dumps(valid)))
    validators = load_validators()
    wrong = [
        f"{path}, as the Go types write it: {error.message}"
        for path, value in valid.items()
        for schema in value
        for error in validators[schema].iter_errors(encoded[path].get(schema))
    ]
    if wrong:
        sys.exit("\n".join(wrong))
    print(f"The types compile and take all {len(valid)} valid examples. Go writes each back valid.")


def generate_types(folder: Path) -> None:
    run(folder, "node", "generate.js", SCHEMAS)
    run(folder, "gofmt", "-w", "wire")


def stale_types(folder: Path) -> list[str]:
    return [
        name
        for name in GENERATED
        if not (TYPES / name).exists()
        or (TYPES / name).read_text("utf-8") != (folder / name).read_text("utf-8")
    ]


def main(folder: Path, write: bool) -> None:
    if missing := [name for name in ("node", "npm", "go", "gofmt") if not shutil.which(name)]:
        sys.exit(f"This check needs Node.js 20 and Go. Not on the PATH: {', '.join(missing)}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("package.json", "verdicts.js", "generate.js", "recode.go"):
        shutil.copy(HERE / name, folder)
    run(folder, "npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts")
    examples = {
        path.relative_to(SCHEMAS / "examples"): json.loads(path.read_bytes())
        for path in sorted(SCHEMAS.glob("examples/*/*/*.json"))
    }
    compare_validators(folder, examples)
    generate_types(folder)
    compile_types(folder, examples)
    if write:
        for name in GENERATED:
            (TYPES / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, TYPES / name)
    elif stale := stale_types(folder):
        sys.exit(f"Out of date in schemas/types: {', '.join(stale)}. Run: {REGENERATE}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the tools are installed and run")
    parser.add_argument("--write", action="store_true", help="replace the files in schemas/types")
    options = parser.parse_args()
    main(options.folder.resolve(), options.write)

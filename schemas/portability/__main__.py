"""Checks the schemas with Ajv, and compiles TypeScript and Go types that are made from them.

Usage: python -m schemas.portability FOLDER. The tools and the types are written to FOLDER.
"""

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


def compare_validators(folder: Path, examples: dict[Path, Any]) -> None:
    schemas = {path.stem: json.loads(path.read_bytes()) for path in SCHEMAS.glob("*.json")}
    registry = [Resource.from_contents(schema) for schema in schemas.values()] @ Registry()
    ajv = json.loads(run(folder, "node", "verdicts.js", SCHEMAS))
    wrong = []
    for path, example in examples.items():
        schema, label, _ = path.parts
        ours = Draft202012Validator(schemas[schema], registry=registry).is_valid(example)
        if not ajv[str(path)] == ours == (label == "valid"):
            wrong.append(f"{path}: Ajv says {ajv[str(path)]}, and jsonschema {ours}")
    if wrong:
        sys.exit("\n".join(wrong))
    print(f"Ajv and jsonschema agree on {len(examples)} examples of {len(schemas)} schemas.")


def compile_types(folder: Path, examples: dict[Path, Any]) -> None:
    valid = {
        str(path): {path.parts[0]: example}
        for path, example in examples.items()
        if path.parts[1] == "valid"
    }
    run(folder, "node", "generate.js", SCHEMAS)
    lines = ['import type { Wire } from "./wire";', "declare function take(value: Wire): void;"]
    lines += [f"take({json.dumps(value)}); // {path}" for path, value in valid.items()]
    lines += [f"// @ts-expect-error\ntake({json.dumps(value)});" for value in TYPE_ERRORS]
    (folder / "examples.ts").write_text("\n".join(lines))
    run(folder, folder / "node_modules/.bin/tsc", "--strict", "--noEmit", "examples.ts")
    run(folder, "go", "run", "wire.go", "decode.go", stdin=json.dumps(valid))
    print(f"wire.ts and wire.go in {folder} compile, and take all {len(valid)} valid examples.")


def main(folder: Path) -> None:
    if missing := [name for name in ("node", "npm", "go") if not shutil.which(name)]:
        sys.exit(f"This check needs Node.js 20 and Go. Not on the PATH: {', '.join(missing)}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("package.json", "verdicts.js", "generate.js", "decode.go"):
        shutil.copy(HERE / name, folder)
    run(folder, "npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts")
    examples = {
        path.relative_to(SCHEMAS / "examples"): json.loads(path.read_bytes())
        for path in sorted(SCHEMAS.glob("examples/*/*/*.json"))
    }
    compare_validators(folder, examples)
    compile_types(folder, examples)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

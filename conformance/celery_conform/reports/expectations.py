"""Puts a failed check into words: what was expected, and what was seen."""

import ast
import json
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from celery_conform.reports.subjects import CONDITIONS, name_of, subject
from celery_conform.reports.values import TYPE_NAMES, first_difference, literals_as_json, show

EASY_TO_COMPARE = 80
RELATIONS = {
    "==": "to be",
    "is": "to be",
    "!=": "to differ from",
    "is not": "not to be",
    "<": "to be less than",
    "<=": "to be at most",
    ">": "to be more than",
    ">=": "to be at least",
    "in": "to be one of",
    "not in": "to be none of",
    "has": "to contain",
    "lacks": "not to contain",
}
SET_RELATIONS = {"<=": "to hold nothing but", ">=": "to include all of"}
SWAPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "has", "not in": "lacks"}
LITERALS = (ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.ListComp)
OTHERWISE = "that was not so"


@dataclass(frozen=True)
class Expectation:
    """`expected` completes "The suite expected ...". `seen` is None if the traffic has to tell."""

    expected: str
    seen: str | None = None


@dataclass(frozen=True)
class Comparison:
    """The operator and the two values of a comparison that has failed."""

    operator: str
    left: Any
    right: Any


def from_message(message: str) -> Expectation:
    """For an AssertionError that a driver raised, as "X, but Y" or about a wait."""
    message, said, quoted = message.partition(" said: ")
    message = literals_as_json(message) + said + quoted
    if waited := re.match(r"waited (\S+ s) in vain for (.*)", message, re.DOTALL):
        return Expectation(waited[2], f"that did not happen within {waited[1]}")
    expected, *seen = re.split(r", but:? ", message.removeprefix("waited for "), maxsplit=1)
    return Expectation(expected, *seen)


def from_assert(
    statement: ast.Assert, message: str, failed: Comparison | None, variables: Mapping[str, Any]
) -> Expectation | None:
    """None if there are no words for the statement. `message` is the text after its comma."""
    found = _explain(statement.test, failed, variables)
    if isinstance(statement.msg, ast.Constant | ast.JoinedStr):
        stated = from_message(message)
        return Expectation(stated.expected, stated.seen or (found and found.seen) or OTHERWISE)
    if found and statement.msg:
        return replace(found, expected=f"{found.expected} (for {literals_as_json(message)})")
    return found


def _explain(
    test: ast.expr, failed: Comparison | None, variables: Mapping[str, Any]
) -> Expectation | None:
    match test:
        case ast.BoolOp(op=ast.Or(), values=[*_, last]):
            return _explain(last, failed, variables)
        case ast.Compare(left=left, comparators=[right]) if failed:
            return _comparison(left, right, failed)
        case ast.Compare(comparators=[middle, _]) if failed:
            sides = ("after", "before") if isinstance(failed.left, datetime) else ("above", "below")
            relation = sides[failed.operator.startswith(">")]
            relation = "equal to" if failed.left == failed.right else relation
            return Expectation(
                f"{subject(middle) or 'a value'} to lie between two limits",
                f"{show(failed.left)} is {relation} {show(failed.right)}",
            )
        case ast.Call(func=ast.Name("isinstance"), args=[value, kinds]):
            names = {name_of(each) for each in ast.walk(kinds) if isinstance(each, ast.Name)}
            words = " or ".join(w for kind, w in TYPE_NAMES.items() if kind.__name__ in names)
            expected = f"{subject(value) or 'a value'} to be {words}"
            return Expectation(expected, _value_of(value, variables)) if words else None
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _condition(operand, False, variables)
    return _condition(test, True, variables)


def _comparison(left: ast.expr, right: ast.expr, failed: Comparison) -> Expectation:
    operator, seen, wanted = failed.operator, failed.left, failed.right
    if name_of(left) == name_of(right) == "exactly" and isinstance(seen, str):
        seen, wanted = json.loads(seen), json.loads(wanted)
    # What the implementation did is usually on the left, but not in `"error" in reply`.
    if operator in ("in", "not in"):
        swap = not isinstance(right, LITERALS)
    else:
        swap = isinstance(left, LITERALS) and not subject(left) and not isinstance(right, LITERALS)
        swap = swap and operator in SWAPPED
    if swap:
        left, operator, seen, wanted = right, SWAPPED[operator], wanted, seen
    relation = (RELATIONS | (SET_RELATIONS if isinstance(seen, Set) else {}))[operator]
    shown = show(seen)
    if ast.unparse(right) == f"sorted({ast.unparse(left)})":
        return Expectation(f"{subject(left) or 'the values'} to be in ascending order", shown)
    if operator == "==" and len(shown) > EASY_TO_COMPARE and not isinstance(seen, str | bytes):
        with suppress(RecursionError):
            shown += f"\nThe first difference: {first_difference(seen, wanted)}"
    return Expectation(f"{subject(left) or 'a value'} {relation} {show(wanted)}", shown)


def _condition(test: ast.expr, wanted: bool, variables: Mapping[str, Any]) -> Expectation | None:
    match test:
        case ast.Call(func=ast.Name("all" | "any"), args=[ast.GeneratorExp(elt=each)]):
            found = _condition(each, wanted, {})
            scope = "in every instance" if (name_of(test) == "all") == wanted else "at least once"
            return found and replace(found, expected=f"{found.expected}, {scope}")
    if name_of(test) in CONDITIONS:
        return Expectation(*CONDITIONS[name_of(test)][wanted])
    if thing := subject(test):
        state = "to be set and not empty" if wanted else "to be unset or empty"
        return Expectation(f"{thing} {state}", _value_of(test, variables))
    return None


def _value_of(node: ast.expr, variables: Mapping[str, Any]) -> str:
    """Follows a variable's fields. It calls nothing, since a call could act on the broker."""

    def follow(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name):
                return variables[name]
            case ast.Attribute(value=owner, attr=name):
                return vars(follow(owner))[name]
            case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
                return follow(owner)[key]
        raise LookupError

    try:
        return show(follow(node))
    except (LookupError, TypeError, AssertionError):
        return OTHERWISE

"""What a Python source refers to: the modules it imports, and the strings that may be paths."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Import:
    module: list[str]
    names: list[str]
    level: int = 0
    """How many dots lead a relative import."""


def _called(node: ast.Call) -> str:
    """Return the name of the function or method that is called."""
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


def imports_in(tree: ast.AST) -> Iterator[Import]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (Import(alias.name.split("."), []) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield Import(module, [alias.name for alias in node.names], node.level)
        elif isinstance(node, ast.Call) and _called(node) in ("import_module", "__import__"):
            text = _text(node.args[0], {}) if node.args else None
            *module, name = (text or "").lstrip(".").split(".")
            if text and (module or name != "*"):
                yield Import(module, [name], len(text) - len(text.lstrip(".")))


def _text(node: ast.AST, known: dict[str, str]) -> str | None:
    """Return the path that an expression builds, with * for the parts that cannot be known."""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else None
    if isinstance(node, ast.Name):
        return known.get(node.id)
    if isinstance(node, ast.FormattedValue):
        return _text(node.value, known)
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part, known) or "*" for part in node.values)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return "".join(_text(side, known) or "*" for side in (node.left, node.right))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return _joined([node.left, node.right], known)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return re.sub(r"%[\d.]*[a-z]", "*", _text(node.left, known) or "") or None
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr == "format"
    ):
        return re.sub(r"\{[^{}]*\}", "*", _text(node.func.value, known) or "") or None
    if isinstance(node, ast.Call) and _called(node) in ("join", "Path"):
        return _joined(node.args, known)
    return None


def _joined(parts: list[ast.expr], known: dict[str, str]) -> str | None:
    texts = [_text(part, known) for part in parts]
    # An unknown start is usually the script's own folder, or the project's.
    while texts and texts[0] is None:
        del texts[0]
    return posixpath.join(*(text or "*" for text in texts)) if texts else None


def names_in(tree: ast.AST) -> set[str]:
    """Return the strings in a module that may be paths.

    Only whole paths count: `Path("data") / "a.csv"` names that file, and not all of the folder.
    """
    known: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and (text := _text(node.value, known)):
            known.update(
                {target.id: text for target in node.targets if isinstance(target, ast.Name)}
            )
    names: set[str] = set()
    pending = [tree]
    while pending:
        node = pending.pop()
        text = _text(node, known)
        if text and not text.startswith("*"):
            names.add(text)
        elif isinstance(node, ast.Call) and _called(node) in ("makedirs", "mkdir"):
            continue  # a folder that is made is for output
        elif isinstance(node, ast.Dict):
            pending += node.values  # keys, as in {"data": ...}, name no files
        elif isinstance(node, ast.Subscript):
            pending.append(node.value)
        else:
            pending += ast.iter_child_nodes(node)
    return names

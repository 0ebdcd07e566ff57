"""Tells from its code what a program's own stage does. What is not certain counts as unknown."""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import webdataset as wds

_LOOPS = (ast.For, ast.While)
_ESCAPES = (ast.YieldFrom, ast.Nonlocal, ast.Global, ast.Break, ast.Return)
_KEEPERS = {"append", "appendleft", "extend", "add", "insert", "put", "pop", "popleft"}

_READER_NAMES = {"url_opener", "tar_file_expander", "wds", "webdataset", "tariterators"}
_GROUPER_NAMES = {"isinstance", "dict", "lower", "valid_sample", "base_plus_ext", "get", "len"}
_GROUPER_NAMES |= {"AssertionError", "Exception", "args", "wds", "webdataset", "tariterators"}
_GROUPER_TEXTS = {"fname", "data", "__key__", "__url__", "__local_path__", "stream", "url"}


def passes_samples_on(function: Any) -> bool:
    """Whether it is one loop over its source, which gives at most one sample for each at once."""
    return inspect.isgeneratorfunction(function) and _is_one_loop(function.__code__)


def reads_tars(function: Any) -> bool:
    """Whether it is `tarfile_samples` with a grouper that does not raise at a repeated field."""
    if not inspect.isfunction(function) or inspect.isgeneratorfunction(function):
        return False
    code = function.__code__
    names = {*code.co_names, *code.co_freevars}
    others = names - _READER_NAMES
    if len(others) != 1 or not {"url_opener", "tar_file_expander"} <= names:
        return False
    known = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    for name in ("url_opener", "tar_file_expander"):
        if known.get(name) not in (None, getattr(wds.tariterators, name)):
            return False
    tree = _tree(code)
    if not tree or not all(map(_gives_only_handler, _found(tree, ast.Call))):
        return False
    name = others.pop()
    return groups_by_keys(known.get(name, getattr(wds.tariterators, name, None)))


def groups_by_keys(function: Any) -> bool:
    if function is wds.tariterators.group_by_keys:
        return True
    if not inspect.isgeneratorfunction(function) or "group_by_keys" not in function.__name__:
        return False
    code, parameters = function.__code__, inspect.signature(function).parameters
    usual = {"keys": wds.tariterators.base_plus_ext, "lcase": True, "suffixes": None}
    if any(name in parameters and parameters[name].default is not x for name, x in usual.items()):
        return False
    texts = {x for x in code.co_consts if isinstance(x, str) and re.fullmatch(r"\S+", x)}
    return {*code.co_names, *code.co_freevars} <= _GROUPER_NAMES and texts <= _GROUPER_TEXTS


def _gives_only_handler(call: ast.Call) -> bool:
    return len(call.args) <= 2 and all(x.arg in ("handler", "eof_value") for x in call.keywords)


@functools.lru_cache(256)
def _is_one_loop(code: Any) -> bool:
    if not (tree := _tree(code)) or not tree.args.args:
        return False
    source, (loop, *rest) = tree.args.args[0].arg, tree.body[bool(ast.get_docstring(tree)) :]
    if rest or not isinstance(loop, ast.For) or loop.orelse or ast.unparse(loop.iter) != source:
        return False
    names = list(_found(loop, ast.Name))
    own = {x.id for x in names if isinstance(x.ctx, ast.Store)}
    inner_loops = [x for x in _found(loop, _LOOPS) if x is not loop]
    kept_in = [x.value for x in _found(loop, ast.Attribute) if x.attr in _KEEPERS]
    kept_in += [
        x.value for x in _found(loop, (ast.Attribute, ast.Subscript)) if type(x.ctx) is ast.Store
    ]
    return (
        sum(x.id == source for x in names) == 1
        and len(list(_found(loop, ast.Yield))) == 1
        and not any(_found(loop, _ESCAPES))
        and not any(any(_found(x, ast.Yield)) for x in inner_loops)
        and not own & {x.arg for x in _found(tree.args, ast.arg)}
        and all(x.id in own for place in kept_in for x in _found(place, ast.Name))
    )


def _tree(code: Any) -> ast.FunctionDef | None:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return None
    return tree if isinstance(tree, ast.FunctionDef) and tree.name == code.co_name else None


def _found(tree: ast.AST, kinds: Any) -> Iterator[Any]:
    return (node for node in ast.walk(tree) if isinstance(node, kinds))

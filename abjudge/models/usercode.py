"""Imports the user's `module:function` from an experiment's folder, as its files stand now.

Modules keep their real names, so that an application's lazy imports, pickles and plug-ins work. Two folders may use
the same names, so only one folder at a time has its modules in `sys.modules`.
"""

import ast
import importlib
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from abjudge.content import digest
from abjudge.errors import InputError, suggest

_TARGET = re.compile(r"(\w+(?:\.\w+)*):(\w+(?:\.\w+)*)")
_ABJUDGE = Path(__file__).resolve().parents[1]


def load(target: str, folder: Path) -> Callable[..., Any]:
    """The function that `target` names, beside the experiment or installed. Imported again only after an edit."""
    if not (match := _TARGET.fullmatch(target)) or match[1].endswith(".py"):
        raise InputError(f'"{target}" does not name a function. Write module:function, such as app:ask for app.py.')
    name, attribute = match.groups()
    with _importer.lock:
        module = _importer.enter(folder).fresh_import(name)
    try:
        function: object = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f'{target}: {name} has no "{attribute}". {suggest(attribute, known)}') from None
    if not callable(function):
        raise InputError(f"{target} is not a function. Name one that takes the question and returns the answer.")
    return function


def activate(folder: Path) -> None:
    """Make imports resolve in this folder again, in case another experiment was loaded since."""
    with _importer.lock:
        _importer.enter(folder)


def sources(target: str, folder: Path) -> dict[str, bytes]:
    """The target's file and the folder's files that it imports, by relative path. Empty for an installed module."""
    with _importer.lock:
        load(target, folder)
        project = _importer.enter(folder)
        files = project.reachable(target.partition(":")[0]).values()
    return {file.relative_to(project.folder).as_posix(): file.read_bytes() for file in sorted(files)}


def code_version(target: str, folder: Path) -> str:
    """A digest of the target's source files, the same in any clone whatever its place or line endings."""
    if not (files := sources(target, folder)):
        installed = getattr(sys.modules[target.partition(":")[0]], "__file__", None)
        files = {"": read(Path(installed)) or b""} if installed else {}
    return digest({name: source.replace(b"\r\n", b"\n").decode("latin-1") for name, source in files.items()})


def describe(error: BaseException, folder: Path) -> str:
    """An exception on one line, placed at the last line of the user's own code that it passed through."""
    folder = folder.resolve()
    places = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((Path(error.filename), error.lineno))
    own = [(path.relative_to(folder), line) for path, line in places if _belongs(path, folder)]
    where = "".join(f"{path}:{line}: " for path, line in (own or places[1:])[-1:] if not str(path).startswith("<"))
    return " ".join(f"{where}{type(error).__name__}: {error}".split()).removesuffix(":")


@dataclass
class _Project:
    """What has been imported from one folder."""

    folder: Path
    path: list[str]  # its entries in sys.path, with those that its own code added
    names: set[str] = field(default_factory=set)
    compiled: dict[Path, bytes] = field(default_factory=dict)
    parked: dict[str, ModuleType] = field(default_factory=dict)

    def park(self) -> None:
        self.parked = {name: sys.modules.pop(name) for name in self.names if name in sys.modules}
        for entry in self.path:
            if entry in sys.path:
                sys.path.remove(entry)

    def restore(self) -> None:
        sys.modules.update(self.parked)
        sys.path[:0] = self.path

    def fresh_import(self, name: str) -> ModuleType:
        if any(read(file) != source for file, source in list(self.compiled.items())):
            self.park()
            self.path, self.names, self.compiled, self.parked = [str(self.folder)], set(), {}, {}
            self.restore()
        sys.path[:0] = [entry for entry in self.path if entry not in sys.path]  # pytest, for one, resets sys.path
        if name not in self.names or name not in sys.modules:
            importlib.invalidate_caches()
            self._clear_namesakes(name)
        before = set(sys.path)
        try:
            return importlib.import_module(name)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
                file = self.folder / f"{name.replace('.', '/')}.py"
                raise InputError(f'There is no module "{name}". Create {file}, or install its package.') from None
            raise InputError(f'"{name}" could not be imported. {describe(error, self.folder)}') from error
        finally:
            self.path[:0] = [entry for entry in sys.path if entry not in before]

    def reachable(self, name: str) -> dict[str, Path]:
        """The folder's modules that `name` imports, directly or not.

        They are read off the source, so the answer includes imports inside functions and does not depend on what ran.
        """
        roots = [root for entry in sys.path if (root := Path(entry).resolve()).is_relative_to(self.folder)]
        found: dict[str, Path] = {}
        seen, waiting = set(), [name]
        while waiting:
            if not (module := waiting.pop()) or module in seen:
                continue
            seen.add(module)
            waiting.append(module.rpartition(".")[0])
            stem = module.replace(".", "/")
            files = (root / file for root in roots for file in (f"{stem}/__init__.py", f"{stem}.py"))
            if file := next((file for file in files if _belongs(file, self.folder) and file.is_file()), None):
                found[module] = file
                waiting += _imports(file, module)
        return found

    def _clear_namesakes(self, name: str) -> None:
        """Drop copies that were imported some other way: they may be stale, or another folder's."""
        packages = {module.partition(".")[0] for module in self.reachable(name)}
        if (top := name.partition(".")[0]) in packages & sys.stdlib_module_names:
            raise InputError(f'{self.folder}: "{top}" is also a module of Python itself. Give the file another name.')
        packages -= sys.stdlib_module_names | self.names
        for module in [module for module in sys.modules if module.partition(".")[0] in packages]:
            del sys.modules[module]


class _SourceLoader(SourceFileLoader):
    """Never uses a .pyc, which misses an edit that keeps the file's size within one second."""

    compiled: dict[Path, bytes]

    def get_code(self, fullname: str) -> CodeType:
        source = self.compiled[Path(self.path)] = self.get_data(self.path)
        return compile(source, self.path, "exec", dont_inherit=True)


class _Importer:
    """A finder on `sys.meta_path` that records what the current folder supplies."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._projects: dict[Path, _Project] = {}
        self._current: _Project | None = None

    def enter(self, folder: Path) -> _Project:
        if self._current is not None and self._current.folder == folder:
            return self._current
        folder = folder.resolve()
        project = self._projects.setdefault(folder, _Project(folder, [str(folder)]))
        if self._current is None:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        else:
            self._current.park()
        project.restore()
        self._current = project
        return project

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec, project = PathFinder.find_spec(name, path, target), self._current
        if spec is None or project is None:
            return spec
        places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
        if any(_belongs(Path(place), project.folder) for place in places):
            project.names.add(name)
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = _SourceLoader(name, spec.loader.path)
                spec.loader.compiled = project.compiled
        return spec


_importer = _Importer()


def _belongs(path: Path, folder: Path) -> bool:
    """Whether this is the user's own code: the folder may also hold a virtual environment, Python or abjudge."""
    return (
        path.is_relative_to(folder)
        and not {"site-packages", "dist-packages"} & set(path.relative_to(folder).parts)
        and not any(path.is_relative_to(other) for other in (_ABJUDGE, Path(ast.__file__).parent))
    )


def _imports(file: Path, module: str) -> Iterator[str]:
    """Every dotted name that the file may import."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing the file reports it
    package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def read(file: Path) -> bytes | None:
    """The file's bytes, or None if it is gone."""
    try:
        return file.read_bytes()
    except OSError:
        return None

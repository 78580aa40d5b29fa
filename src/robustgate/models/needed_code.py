"""The part of a factory's code that its model needs, which is all that a copy should take.

Importing a module also runs its packages' `__init__.py`, which may load a whole application with
its settings. Each cut is kept only if what is left still builds the same model.
"""

import ast
import re
import subprocess
from collections import Counter
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from robustgate.models.torch_model import TorchModel

Sources = dict[str, bytes]  # by where each must lie to be imported
Rebuild = Callable[[Sources], Sources | None]  # what a build from these loads, if it is the model

_WORD = re.compile(rb"\w+")


def needed_code(model: TorchModel, rebuild: Rebuild) -> Sources:
    factory, sources = model.checkpoint.source, model.build.sources
    for place in sorted(sources, key=len):  # the outer packages first
        if Path(place).name == "__init__.py" and b"import" in sources.get(place, b""):
            sources = _with_fewer_imports(place, sources, factory, rebuild)
    for place in _ignored_by_git(model, sources):
        others = [text for other, text in sources.items() if other != place]
        shorter = _without_unused(sources[place], [factory.encode(), *others], _assigned)
        if shorter != sources[place] and rebuild(sources | {place: shorter}) is not None:
            sources = sources | {place: shorter}
    return sources


def _with_fewer_imports(place: str, sources: Sources, factory: str, rebuild: Rebuild) -> Sources:
    """With this `__init__.py` emptied, or else cut to what the factory names, if less is loaded."""
    module = sources.get(f"{factory.split(':')[1].replace('.', '/')}.py", b"")
    cut = _without_unused(
        sources[place], [factory.encode(), module], lambda s: _imported(s) or _assigned(s)
    )
    for text in dict.fromkeys([b"", cut]):
        loaded = None if text == sources[place] else rebuild(sources | {place: text})
        if loaded is not None:
            return loaded if len(loaded) < len(sources) else sources
    return sources


def _ignored_by_git(model: TorchModel, sources: Sources) -> list[str]:
    files = model.build.code.files
    ignored = {files[n] for n in files if files[n] and n.endswith(".py") and _is_ignored(model, n)}
    return [place for place, text in sources.items() if sha256(text).hexdigest() in ignored]


def _is_ignored(model: TorchModel, name: str) -> bool:
    """Git is asked in the file's own folder, which may be in a submodule or in no repository."""
    path = model.home / name
    command = ["git", "-C", str(path.parent), "check-ignore", "--", f"./{path.name}"]
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except FileNotFoundError:  # git is not installed
        return False


def _without_unused(
    source: bytes, users: list[bytes], names_of: Callable[[ast.stmt], list[str]]
) -> bytes:
    """Less the statements whose names neither it nor `users` mention, and then its comments."""

    def words(text: bytes) -> Counter[str]:
        return Counter(word.decode() for word in _WORD.findall(text))

    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):  # the factory read it, but did not run it
        return source
    elsewhere = words(b" ".join(users))
    while True:  # a name may be mentioned only by a statement that has just been left out
        texts = [words(ast.unparse(statement).encode()) for statement in module.body]
        mentions = sum(texts, elsewhere)
        kept = [
            statement
            for statement, own in zip(module.body, texts, strict=True)
            if not names_of(statement) or any(mentions[n] > own[n] for n in names_of(statement))
        ]
        if kept == module.body:
            return source
        module.body = kept
        source = ast.unparse(module).encode()


def _assigned(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Assign(targets) if all(isinstance(target, ast.Name) for target in targets):
            return [ast.unparse(target) for target in targets]
        case ast.AnnAssign(ast.Name(name)):
            return [name]
    return []


def _imported(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(names) | ast.ImportFrom(names=names):
            return [(n.asname or n.name).rpartition(".")[2] for n in names if n.name != "*"]
    return []

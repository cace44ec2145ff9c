"""The public API, held as a listing so that a change to it shows in review.

After a change that is meant, run this with `--rewrite`.
"""

import enum
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import attrs
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from docs.reference import FOLDER, Reference
from tests.release.pages import FENCE, ROOT

LISTING = Path(__file__).with_name("api.txt")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
INTERNAL = "lash_py.machine", "lash_drivers.cli"


def public_modules(package):
    module = importlib.import_module(package)
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        name = f"{package}.{found.name}"
        if not found.name.startswith("_") and name not in INTERNAL:
            yield from public_modules(name)


def exports():
    for package in "lash_py", "lash_drivers":
        for module in public_modules(package):
            for name in sorted(module.__all__):
                yield module.__name__, name, getattr(module, name)


def is_ours(value):
    return getattr(value, "__module__", "").startswith("lash_")


def members(cls):
    """List a class's public methods and properties, with those that it inherits from our own."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for name, value in vars(base).items():
            value = getattr(value, "__func__", value)
            if not name.startswith("_") and (
                inspect.isfunction(value) or isinstance(value, property)
            ):
                found[name] = value
    return {name: found[name] for name in sorted(found) if not name.startswith("test_")}


def signature(fn):
    """Write a signature with no annotations, whose text differs between versions of Python."""
    parameters = []
    for each in inspect.signature(fn).parameters.values():
        plain = each.default is each.empty or isinstance(each.default, str | int | float | None)
        default = each.default.value if isinstance(each.default, enum.Enum) else each.default
        if each.name not in ("self", "cls"):
            parameters.append(
                each.replace(annotation=each.empty, default=default if plain else ...)
            )
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def describe(name, value):
    if inspect.isfunction(value):
        return [f"{'async ' * inspect.iscoroutinefunction(value)}def {name}{signature(value)}"]
    if not (inspect.isclass(value) and is_ours(value)):
        return [name]
    if issubclass(value, enum.Enum):
        names = (each.value if isinstance(each, str) else each.name for each in value)
        return [f"enum {name}: {', '.join(names)}"]
    if issubclass(value, Exception):
        return [f"exception {name}({', '.join(base.__name__ for base in value.__bases__)})"]
    made_by_us = attrs.has(value) or is_ours(value.__init__)
    lines = [f"class {name}{signature(value.__init__) if made_by_us else ''}"]
    for member, each in members(value).items():
        lines += [f"    {line}" for line in describe(member, each)]
    return lines


def test_the_public_api_is_as_listed(request):
    lines, seen, last = [], {}, None
    for module, name, value in exports():
        lines += ["", f"[{module}]"] * (module != last)
        last = module
        first = seen.setdefault(id(value), f"{module}.{name}")
        again = first != f"{module}.{name}" and (
            inspect.isclass(value) or inspect.isfunction(value)
        )
        lines += [f"{name} = {first}"] if again else describe(name, value)
    text = "\n".join(lines[1:]) + "\n"
    if request.config.getoption("--rewrite"):
        LISTING.write_text(text, encoding="utf-8")
    assert text == LISTING.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def reference():
    return Reference()


def test_the_reference_is_up_to_date(reference):
    written = {page.name: page.read_text(encoding="utf-8") for page in FOLDER.glob("*.md")}
    names = written.keys() | reference.pages.keys()
    stale = [name for name in sorted(names) if written.get(name) != reference.pages.get(name)]
    assert stale == [], "run `make reference`"


def test_the_reference_has_every_public_name_and_member(reference):
    missing, seen = [], set()
    for module, name, value in exports():
        page = reference.pages[f"{module}.md"]
        section = page.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
        missing += [f"{module}.{name}"] * (not section)
        if inspect.isclass(value) and is_ours(value) and value not in seen:
            seen.add(value)
            wanted = [rf"### {name}\.{each}\n|\[`{each}`\]" for each in members(value)]
            if attrs.has(value):
                wanted += [rf"\b{f.name}: " for f in attrs.fields(value) if f.name[0] != "_"]
            if issubclass(value, enum.Enum):
                wanted += [rf"    {each}\b" for each in value.__members__]
            missing += [f"{module}.{name}: {w}" for w in wanted if not re.search(w, section)]
    assert missing == []


def test_every_public_name_and_member_is_documented_once(reference):
    assert reference.gaps == []


def installed_by(requirements, extras=("",)):
    """Name the distributions that these requirements bring, with all that those need."""
    found = set()
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras):
            found.add(canonicalize_name(each.name))
            found |= installed_by(metadata.requires(each.name) or (), ("", *each.extras))
    return found


def test_the_base_install_is_only_these_small_packages():
    # fmt: off
    allowed = {
        "anyio", "attrs", "cattrs", "certifi", "cffi", "filetype", "greenlet", "h11", "httpcore2",
        "httpx2", "idna", "imagesize", "jiter", "jsonschema-rs", "markdown-it-py", "mdurl",
        "msgspec", "outcome", "prompt-toolkit", "pycparser", "pygments", "rich", "sniffio",
        "socksio", "sortedcontainers", "trio", "truststore", "typing-extensions", "wcwidth",
    }
    # fmt: on
    assert installed_by(PROJECT["dependencies"]) - allowed == set()


def test_the_first_example_imports_nothing_heavy_and_nothing_of_an_extra(tmp_path):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = next(block[2] for block in FENCE.finditer(readme) if block[1] == "python")
    script = tmp_path / "first.py"
    script.write_text(
        f"import sys\nbefore = {{*sys.modules}}\n{example}\nprint(*sys.modules.keys() - before)"
    )
    printed = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    packages = {name.partition(".")[0] for name in printed.splitlines()[-1].split()}
    light = {"attr", "attrs", "cattrs", "lash_drivers", "lash_py", "msgspec", "typing_extensions"}
    assert {each for each in packages - sys.stdlib_module_names if each[0] != "_"} <= light
    assert "asyncio" not in packages


def test_importing_the_sync_driver_imports_nothing_heavy():
    heavy = ["anyio", "asyncio", "cattrs", "httpx2", "jsonschema_rs", "mcp", "rich", "trio"]
    code = f"import sys, lash_drivers.sync; print(*(m for m in {heavy} if m in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []

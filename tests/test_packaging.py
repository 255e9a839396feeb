"""What we say of installing agrees with what the packages ask for."""

import re
import tomllib
from importlib.metadata import PackageNotFoundError, distribution

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.forking import ROOT


def test_pip_admits_only_the_pythons_that_the_manual_names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = SpecifierSet(project["requires-python"]).filter(f"3.{n}" for n in range(8, 20))
    assert f"Python {' or '.join(versions)}," in (ROOT / "docs/install.md").read_text()


def test_make_wheels_pins_each_wheel_that_another_cannot_take_at_its_newest():
    """It installs without dependencies, so pip would not notice."""
    words = (ROOT / "Makefile").read_text().partition("constraints.txt . ")[2].split()
    wheels = [Requirement(word) for word in words if word != "\\"]
    lines = re.findall(r"(?m)^\w.*", (ROOT / "constraints.txt").read_text())
    pins = {canonicalize_name(r.name): r.specifier for r in [*wheels, *map(Requirement, lines)]}
    names = {canonicalize_name(wheel.name) for wheel in wheels}
    for name in names:
        try:
            installed = distribution(name)
        except PackageNotFoundError:
            continue
        for need in map(Requirement, installed.requires or ()):
            needed = canonicalize_name(need.name)
            if needed in names and "9999" not in need.specifier and installed.version in pins[name]:
                assert any(pin.version in need.specifier for pin in pins[needed]), f"{name}: {need}"

"""Runs pip on a virtual environment that counts only what ships beneath its layer as installed.

A build has more than ships, such as pip's own dependencies. So `survey` runs in the layers that ship, and pip is shown
its answer in place of the build's packages.

usage: wheels.py survey          prints beneath.json
       wheels.py download        has resolver.py download into wheels/ what request.json asks for
       wheels.py build           makes a wheel in /build/wheel, as build.json says, with the wheels in wheels/
       wheels.py install PREFIX  makes the environment from wheels/, as install.json says

The files are in the current folder. The status is 96 if there is no pip, and 97 if an index cannot be reached.
"""
from __future__ import annotations

import json
import os
import re
import shutil
import site
import subprocess
import sys
from importlib import metadata, util
from pathlib import Path
from typing import Any, Collection

# PYTHONPATH is set before Python's version is known, so it names site-packages through this link.
ANY_VERSION = "python3"
PIP = util.find_spec("pip")

OTHER_LAYERS = f'''"""Reads the .pth files of the image's other wheels, which Python skips in a folder on PYTHONPATH."""
import os, site, sys
for folder in list(sys.path):
    if folder.endswith("/lib/{ANY_VERSION}/site-packages") and not folder.startswith(sys.prefix + os.sep):
        site.addsitedir(folder)
'''


def plain_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower())


def survey() -> None:
    packages: dict[str, list[str]] = {}
    for package in metadata.distributions():
        name, version = package.metadata.get("Name"), package.metadata.get("Version")
        if not name or not version:
            continue
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in package.metadata.get_all("Provides-Extra") or []]
        lines += [f"Requires-Dist: {requirement}" for requirement in package.requires or []]
        # The first on the path is the one that is imported.
        packages.setdefault(plain_name(name), [version, "\n".join(lines) + "\n"])
    print("\n" + json.dumps({"sites": site.getsitepackages(), "packages": packages}))


def read_survey() -> dict[str, Any]:
    """A survey is empty if no Python ships beneath the layer."""
    lines = Path("beneath.json").read_text().splitlines()
    return json.loads(lines[-1]) if lines else {"sites": site.getsitepackages(), "packages": {}}


def make_environment(folder: str) -> Path:
    """Returns its site-packages."""
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", folder], check=True)
    return next(Path(folder).glob("lib/*/site-packages"))


def pip_path(packages: dict[str, list[str]]) -> str:
    """A folder with pip's code, and with only the metadata of `packages`."""
    folder = Path("pip-path").absolute()
    folder.mkdir()
    (folder / "pip").symlink_to(Path(str(PIP and PIP.origin)).parent)
    for name, (version, text) in packages.items():
        info = folder / f"{name}-{re.sub(r'[^A-Za-z0-9.+!]', '_', version)}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(text)
    return str(folder)


def pip(python: str, command: str, *arguments: str) -> bool:
    """Runs pip with no index, and returns whether it succeeded."""
    flags = ["--disable-pip-version-check", "--no-input", "--no-cache-dir", "--no-index"]
    return subprocess.run([python, "-m", "pip", command, *flags, *arguments]).returncode == 0


def pip_install(environment: str, requirements: Collection[str], *flags: str) -> bool:
    Path("requirements.txt").write_text("\n".join(requirements))
    quiet = ["--no-user", "--no-compile", "--no-warn-conflicts", "--no-warn-script-location"]
    files = ["--find-links", "wheels", "-r", "requirements.txt"]
    return not requirements or pip(f"{environment}/bin/python3", "install", *quiet, *files, *flags)


def names_of_wheels() -> list[str]:
    return sorted(plain_name(wheel.name.split("-")[0]) for wheel in Path("wheels").glob("*.whl"))


def forget_settings() -> None:
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        del os.environ[name]
    os.environ.update(PIP_CONFIG_FILE=os.devnull, PYTHONHASHSEED="0")


def download() -> None:
    if os.path.exists("ca.crt"):
        os.environ["PIP_CERT"] = os.environ["SSL_CERT_FILE"] = os.path.abspath("ca.crt")
    make_environment("trial")
    if os.path.exists(f"{sys.prefix}/pip.conf"):
        shutil.copy(f"{sys.prefix}/pip.conf", "trial")
    argv = [os.path.abspath("trial/bin/python3"), "resolver.py", sys.executable, os.environ.get("PYTHONPATH", "")]
    sys.exit(subprocess.run(argv, env=dict(os.environ, PYTHONPATH=pip_path(read_survey()["packages"]))).returncode)


def build() -> None:
    """pip would unpack and build in folders with random names, which end up in compiled code."""
    request = json.loads(Path("build.json").read_text())
    forget_settings()
    folder = Path(request["from"])
    if not folder.is_absolute():
        shutil.unpack_archive(Path("archive", folder), "/build/source")
        inside = list(Path("/build/source").iterdir())
        folder = inside[0] if len(inside) == 1 and inside[0].is_dir() else Path("/build/source")
    python, flags = sys.executable, []
    if request["is_isolated"]:
        make_environment("/build/env")
        os.environ.update(PYTHONPATH=pip_path({}), PATH=f"/build/env/bin:{os.environ['PATH']}")
        if not pip_install("/build/env", names_of_wheels(), "--no-deps"):
            sys.exit(1)
        python, flags = "/build/env/bin/python3", ["--use-pep517"]
    project = str(folder / request["subdirectory"])
    if not pip(python, "wheel", "--no-deps", "--no-build-isolation", *flags, "--wheel-dir", "/build/wheel", project):
        sys.exit(1)


def install(prefix: str) -> None:
    request = json.loads(Path("install.json").read_text())
    forget_settings()
    packages = make_environment(prefix)
    requirements, beneath = request["requirements"], read_survey()["packages"]
    if not requirements:
        requirements = names_of_wheels()
        beneath = {name: package for name, package in beneath.items() if name not in requirements}
    before = dict(os.environ)
    os.environ["PYTHONPATH"] = pip_path(beneath)
    if not pip_install(prefix, requirements, *request["flags"]):
        sys.exit("rocstack: pip cannot install the pinned wheels; if what they need has changed, run `rocstack lock --update`")
    os.environ.clear()
    os.environ.update(before)

    link = Path(prefix, "lib", ANY_VERSION)
    link.mkdir(exist_ok=True)
    (link / "site-packages").symlink_to(os.path.relpath(packages, link))
    (packages / "_rocstack_layers.py").write_text(OTHER_LAYERS)
    # A virtual environment does not see the one that it was made from, where a PyTorch image has its packages.
    lines = [f"import site; site.addsitedir({folder!r})" for folder in read_survey()["sites"]]
    (packages / "zz-rocstack.pth").write_text("\n".join([*lines, "import _rocstack_layers", ""]))
    # Bytecode that is checked by hash is the same on every build. Some wheels carry files that are not valid Python.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", "--invalidation-mode", "checked-hash", packages])


os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
mode = sys.argv[1]
if mode == "survey":
    survey()
elif not PIP:
    sys.exit(96)
elif mode == "install":
    install(sys.argv[2])
elif mode == "build":
    build()
else:
    download()

"""Runs pip on a virtual environment that counts only what ships beneath its layer as installed.

A build has more than ships, such as pip's own dependencies. So `survey` runs in the layers that ship, and pip is shown
its answer in place of the build's packages.

usage: wheels.py survey          prints beneath.json
       wheels.py resolve         downloads into wheels/ what requirements.txt needs beyond that
       wheels.py fetch           downloads into wheels/ exactly what requirements.txt lists
       wheels.py install PREFIX  makes the environment from wheels/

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
from typing import Any, Callable

# PYTHONPATH is set before Python's version is known, so it names site-packages through this link.
ANY_VERSION = "python3"
PIP = util.find_spec("pip")

OTHER_LAYERS = f'''"""Reads the .pth files of the image's other wheels, which Python skips in a folder on PYTHONPATH."""
import os, site, sys
for folder in list(sys.path):
    if folder.endswith("/lib/{ANY_VERSION}/site-packages") and not folder.startswith(sys.prefix + os.sep):
        site.addsitedir(folder)
'''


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
        packages.setdefault(re.sub(r"[^a-z0-9]+", "_", name.lower()), [version, "\n".join(lines) + "\n"])
    print("\n" + json.dumps({"sites": site.getsitepackages(), "packages": packages}))


def read_survey() -> dict[str, Any]:
    """A survey is empty if no Python ships beneath the layer."""
    lines = Path("beneath.json").read_text().splitlines()
    return json.loads(lines[-1]) if lines else {"sites": site.getsitepackages(), "packages": {}}


def make_environment(folder: str) -> Path:
    """Returns its site-packages."""
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", folder], check=True)
    return next(Path(folder).glob("lib/*/site-packages"))


def pip_path() -> str:
    """A folder with pip's code, and with only the metadata of each package that ships."""
    folder = Path("pip-path").absolute()
    if not folder.exists():
        folder.mkdir()
        (folder / "pip").symlink_to(Path(str(PIP and PIP.origin)).parent)
        for name, (version, text) in read_survey()["packages"].items():
            info = folder / f"{name}-{re.sub(r'[^A-Za-z0-9.+!]', '_', version)}.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(text)
    return str(folder)


def pip(environment: str, *arguments: str) -> bool:
    """Returns whether it succeeded."""
    argv = [f"{environment}/bin/python3", "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
    return subprocess.run(argv, env=dict(os.environ, PYTHONPATH=pip_path())).returncode == 0


def pip_install(run: Callable[..., bool], environment: str, *flags: str) -> bool:
    own = ["--no-user", "--no-compile", "--no-warn-conflicts", "--no-warn-script-location", "-r", "requirements.txt"]
    return run(environment, "install", *own, *flags)


def pip_online(environment: str, *arguments: str) -> bool:
    """pip passes over an index that is down, and takes another's build. Here that is a failure."""
    flags = ["--only-binary", ":all:", "--progress-bar", "off", "--retries", "3", "--cache-dir", "cache", "--log", "log"]
    has_succeeded = pip(environment, *arguments, *flags)
    pages = {link.rstrip("/") for link in os.environ.get("PIP_FIND_LINKS", "").split()}
    for url, why in re.findall(r"Could not fetch URL (\S+): (.*)", Path("log").read_text(errors="replace")):
        # An index that lacks a project answers 404, or 403 if it is a bucket.
        if url.rstrip("/") in pages or not why.startswith(("403 ", "404 ")):
            print(f"Could not fetch {url}: {why}", file=sys.stderr)
            sys.exit(97)
    if not has_succeeded:
        sys.exit(1)
    return True


def download(should_resolve: bool) -> None:
    if os.path.exists("ca.crt"):
        os.environ["PIP_CERT"] = os.environ["SSL_CERT_FILE"] = os.path.abspath("ca.crt")
    trial = os.path.abspath("trial")
    packages = make_environment(trial)
    if os.path.exists(f"{sys.prefix}/pip.conf"):
        shutil.copy(f"{sys.prefix}/pip.conf", trial)
    Path("wheels").mkdir()
    if should_resolve:
        # `pip download` ignores what is installed, and Ubuntu 22.04's pip has no `install --dry-run`.
        pip_install(pip_online, trial)
        added = metadata.distributions(path=[str(packages)])
        Path("requirements.txt").write_text("".join(f"{each.metadata['Name']}=={each.version}\n" for each in added))
    if Path("requirements.txt").read_text():
        pip_online(trial, "download", "--no-deps", "--dest", "wheels", "-r", "requirements.txt")


def install(prefix: str) -> None:
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        del os.environ[name]
    os.environ.update(PIP_CONFIG_FILE=os.devnull, PYTHONHASHSEED="0")
    packages = make_environment(prefix)
    Path("wheels").mkdir(exist_ok=True)
    if not pip_install(pip, prefix, "--no-cache-dir", "--no-index", "--find-links", "wheels"):
        sys.exit("rocstack: pip cannot install the pinned wheels; if a layer beneath has changed, run `rocstack lock --update`")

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
else:
    download(should_resolve=mode == "resolve")

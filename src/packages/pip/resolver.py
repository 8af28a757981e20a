"""Downloads into wheels/ what request.json asks for. wheels.py runs this where pip sees only the packages that ship.

`pip download` ignores what is installed, and `pip install` would compile each source archive just to name it. So this
is `pip download` with two of its methods replaced, which have been the same since pip 20.3.

usage: resolver.py PYTHON PYTHONPATH    those of the layer's build, for --no-build-isolation
"""
from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

FLAGS = ["--disable-pip-version-check", "--no-input", "--no-cache-dir", "--progress-bar", "off", "--retries", "3"]
LOG = Path("log")
WHEELS = Path("wheels")
CONSTRAIN = "--constrain "
COMMAND_LINE_ONLY = ("--no-deps", "--no-build-isolation")
FINDS_PACKAGES = ("--index-url", "--extra-index-url", "--no-index", "--find-links", "--trusted-host")

# The request has the secrets, and the container's folder outlives this process.
request = json.loads(Path("request.json").read_text())
os.remove("request.json")
os.environ.update(request["env"])
lines: list[str] = request["lines"]
is_isolated = "--no-build-isolation" not in lines
resolved: list[dict[str, Any]] = []
# The URLs that the lines themselves name, each with its project if the line says which.
direct_links: list[tuple[str | None, Any]] = []
pip_error = import_module("pip._internal.exceptions").InstallationError


def write_lines(name: str, items: list[str]) -> str:
    Path(name).write_text("".join(f"{item}\n" for item in items))
    return name


def plain_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())


def download_build_requirements(package: Any) -> list[str]:
    """Returns the wheels' file names."""
    if not is_isolated:
        return []
    with package.build_env:
        wanted = [*package.pyproject_requires, *package.pep517_backend.get_requires_for_build_wheel()]
    if not wanted:
        return []
    file = write_lines("build.txt", [line for line in lines if line.startswith(FINDS_PACKAGES)] + wanted)
    argv = [sys.executable, "-m", "pip", "download", *FLAGS, "--log", str(LOG), "--only-binary", ":all:"]
    if subprocess.run([*argv, "--dest", "build", "-r", file]).returncode != 0:
        raise pip_error(f"what the build of {package.name} needs cannot be had as wheels")
    files = [wheel.replace(WHEELS / wheel.name) for wheel in Path("build").iterdir()]
    return [file.name for file in files]


def save(package: Any) -> None:
    """Takes the place of pip's own saving of a package that is not installed."""
    link = package.link
    # A wheel's name has its version, and an older pip cannot give it here.
    version = "" if link.is_wheel else package.metadata["Version"]
    is_direct = any(link.url_without_fragment == own.url_without_fragment for _, own in direct_links)
    if package.original_link and not is_direct:
        raise pip_error(f"{package.name} is needed from a URL; to have it pinned, list it with that URL in `pip`")
    if link.is_existing_dir():
        source = link.file_path
    else:
        source = f"{package.name}-{version}{link.ext}" if is_direct and not link.is_wheel else link.filename
        shutil.copyfile(package.local_file_path, WHEELS / source)
    resolved.append({
        "name": package.name,
        "version": version,
        "from": source,
        "subdirectory": link.subdirectory_fragment or "",
        "requires": [] if link.is_wheel else download_build_requirements(package),
    })


def fetch(wanted: dict[str, Any], finder: Any, session: Any) -> None:
    """Downloads one pinned file without running any of its code. If none is that file, rocstack reports the last."""
    name, file = wanted["name"], wanted["file"]
    links = [link for project, link in direct_links if project == name or not (project or link.is_existing_dir())]
    if not try_links(links, wanted, session):
        links = [each.link for each in finder.find_all_candidates(name) if each.link.filename == file]
        if not try_links(links, wanted, session) and not (WHEELS / file).exists():
            raise pip_error(f"no index has {file}")


def try_links(links: list[Any], wanted: dict[str, Any], session: Any) -> bool:
    for link in links:
        response = session.get(link.url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True)
        if not response.ok:
            raise pip_error(f"{link} answers {response.status_code}")
        digest = hashlib.sha256()
        with open(WHEELS / wanted["file"], "wb") as out:
            for chunk in iter(lambda raw=response.raw: raw.read(1 << 20), b""):  # type: ignore[misc]
                digest.update(chunk)
                out.write(chunk)
        if wanted["sha256"] == f"sha256:{digest.hexdigest()}":
            return True
    return False


def make_resolver(**settings: Any) -> Any:
    settings["preparer"].save_linked_requirement = save
    resolver = type(command).make_resolver(**settings, ignore_installed=False)
    resolve = resolver.resolve

    def resolve_or_fetch(requirements: list[Any], **options: Any) -> Any:
        direct_links.extend((each.name and plain_name(each.name), each.link) for each in requirements if each.link)
        if request["wanted"] is None:
            return resolve(requirements, **options)
        finder = settings["finder"]
        # A build's requirements are wheels, whatever the lines say of the packages themselves.
        finder.format_control.no_binary.clear()
        finder.format_control.only_binary.clear()
        for wanted in request["wanted"]:
            fetch(wanted, finder, command.get_default_session(settings["options"]))
        return resolve([], **options)

    resolver.resolve = resolve_or_fetch
    return resolver


def require_every_index() -> None:
    """pip passes over an index that is down, and takes another's build. Here that is a failure."""
    pages = os.environ.get("PIP_FIND_LINKS", "").split()
    pages += [os.path.expandvars(line.split()[1]) for line in lines if line.startswith("--find-links")]
    places = {page.rstrip("/").split("@")[-1] for page in pages}
    for url, why in re.findall(r"Could not fetch URL (\S+): (.*)", LOG.read_text(errors="replace")):
        # An index that lacks a project answers 404, or 403 if it is a bucket.
        if url.rstrip("/").split("@")[-1] in places or not why.startswith(("403 ", "404 ")):
            print(f"Could not fetch {url}: {why}", file=sys.stderr)
            sys.exit(97)


def arguments() -> list[str]:
    constraints = [line[len(CONSTRAIN):] for line in lines if line.startswith(CONSTRAIN)]
    others = [line for line in lines if not line.startswith(CONSTRAIN) and line not in COMMAND_LINE_ONLY]
    words = ["-r", write_lines("requirements.txt", others), "-c", write_lines("constraints.txt", constraints)]
    words += [line for line in lines if line in COMMAND_LINE_ONLY]
    if is_isolated:
        words.append("--use-pep517")
    if request["prefers_wheels"]:
        words.append("--prefer-binary")
    return [*FLAGS, "--log", str(LOG), "--dest", str(WHEELS), *words]


if [int(number) for number in re.findall(r"\d+", import_module("pip").__version__)[:2]] < [20, 3]:
    sys.exit(96)
WHEELS.mkdir()
LOG.touch()
command = import_module("pip._internal.commands").create_command("download")
command.make_resolver = make_resolver
if not is_isolated:
    sys.executable, os.environ["PYTHONPATH"] = sys.argv[1:3]
status = command.main(arguments())
require_every_index()
Path("resolved.json").write_text(json.dumps(resolved))
sys.exit(status and 1)

"""Stands in for a team's servers, on loopback: git under /git, and under /simple a Python index behind $INDEX_TOKEN.

usage: serve.py PORT
"""
from __future__ import annotations

import base64
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).resolve().parent
LOGIN = "Basic " + base64.b64encode(f"ci:{os.environ['INDEX_TOKEN']}".encode()).decode()
REPORT = """import sys
import crcmod._crcfunext, crcmod.predefined
for line in sys.stdin:
    print(line.strip(), f"(crc {crcmod.predefined.mkCrcFun('crc-32')(line.encode()):08x})")
"""


def git(repository: str, *arguments: str) -> None:
    """With fixed names and dates, the commits are the same each time."""
    env = dict(os.environ, GIT_CONFIG_GLOBAL=os.devnull)
    for role in ["AUTHOR", "COMMITTER"]:
        env.update({f"GIT_{role}_NAME": "team", f"GIT_{role}_EMAIL": "team@example.org"})
        env[f"GIT_{role}_DATE"] = "2026-01-01T00:00:00Z"
    subprocess.run(["git", "-c", "protocol.file.allow=always", *arguments], cwd=f"git/{repository}.git", env=env, check=True)


def make_repositories() -> None:
    for name in ["kernels", "solver"]:
        shutil.copytree(HERE / name, f"git/{name}.git", copy_function=shutil.copyfile)
        git(name, "init", "--quiet", "--initial-branch=main")
        git(name, "add", ".")
        git(name, "commit", "--quiet", "--message=Begin")
    git("solver", "tag", "v1.0")
    git("solver", "submodule", "--quiet", "add", "../kernels.git", "kernels")
    git("solver", "commit", "--quiet", "--message=Add the kernels")


def make_index() -> None:
    """The index is the server's own listing of this folder."""
    folder = Path("simple/solver-report")
    folder.mkdir(parents=True)
    info = "solver_report-1.0+team.dist-info"
    files = {
        "solver_report.py": REPORT,
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: solver-report\nVersion: 1.0+team\nRequires-Dist: crcmod\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / "solver_report-1.0+team-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(zipfile.ZipInfo(name), text)


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/git/"):
            self.answer_git()
        elif self.headers["Authorization"] == LOGIN:
            super().do_GET()
        else:
            self.send_error(401)

    def do_POST(self) -> None:
        self.answer_git()

    def answer_git(self) -> None:
        path, _, query = self.path.partition("?")
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": os.getcwd(), "GIT_HTTP_EXPORT_ALL": "1"}
        env.update(REQUEST_METHOD=self.command, PATH_INFO=path, QUERY_STRING=query)
        env.update(CONTENT_TYPE=self.headers["Content-Type"] or "", GIT_PROTOCOL=self.headers["Git-Protocol"] or "")
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer = subprocess.run(["git", "http-backend"], input=body, env=env, stdout=subprocess.PIPE).stdout
        self.send_response(404 if answer.startswith(b"Status: 4") else 200)
        self.flush_headers()
        self.wfile.write(answer)


with tempfile.TemporaryDirectory() as root:
    os.chdir(root)
    make_repositories()
    make_index()
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

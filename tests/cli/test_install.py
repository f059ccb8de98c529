"""The product works when installed as users install it, away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SLOW_WAYS = ["git", "no compiler", "failing compiler", "useless compiler"]
USELESS_COMPILER = '#!/bin/sh\nwhile [ $# -gt 1 ]; do [ "$1" = -o ] && echo nonsense > "$2"; shift; done\nexit 0\n'

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", *(pytest.param(way, marks=pytest.mark.slow) for way in SLOW_WAYS)])
def test_installed_package_runs_the_demo(tmp_path, monkeypatch, way):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    useless = tmp_path / "useless"
    useless.write_text(USELESS_COMPILER)
    useless.chmod(0o700)
    compiler = {"no compiler": "no-such-compiler", "failing compiler": "false", "useless compiler": useless}.get(way)
    if compiler:
        monkeypatch.setenv("CC", str(compiler))
    project = tmp_path / "project"
    for package in ("cdc", "connectors"):
        shutil.copytree(ROOT / package, project / package, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if way == "git":
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "."], ["commit", "--message", "Test"]):
            run(*git, *arguments, cwd=project)
        package = f"git+{project.as_uri()}"
    else:
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", project, cwd=tmp_path)
        package = next((tmp_path / "dist").glob("*.whl"))
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package, cwd=tmp_path)

    reading = r"import connectors.postgres.tuple_data as t; print(t.read_tuple(b'\0\1n', 0, [bytes]), t.__file__)"
    row, _, file = run(tmp_path / "venv/bin/python", "-c", reading, cwd=tmp_path).partition(") ")
    assert row == "([b'null'], 3"
    has_compiler = shutil.which("cc") and Path(sysconfig.get_path("include"), "Python.h").exists()
    assert file.strip().endswith(".so" if has_compiler and not compiler else ".py")

    cdc = tmp_path / "venv/bin/cdc"
    # The tour starts several interpreters, which should not each compile the libraries anew.
    tour = run("env", "-u", "PYTHONDONTWRITEBYTECODE", cdc, "demo", cwd=tmp_path / "venv")
    assert "#6 update  id: 1, item: kettle, status: paid -> shipped" in tour
    assert 'mqtt< {"door":"OPEN"}' in tour
    assert "That was the tour" in tour
    probe = subprocess.run([cdc, "probe", "-"], input=b'{"serviceName": "modbus"}', capture_output=True)
    assert b"pip install 'cdc-hub[modbus]'" in probe.stderr

"""What the Dockerfile says, for tests that follow it without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.programs import MissingProgram

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def instructions(name):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    return [line.removeprefix(f"{name} ") for line in lines if line.startswith(f"{name} ")]


ENTRYPOINT = json.loads(instructions("ENTRYPOINT")[-1])
COMMAND = json.loads(instructions("CMD")[-1])
HEALTH_CHECK = json.loads(instructions("HEALTHCHECK")[-1].partition(" CMD ")[2])
ENVIRONMENT = dict(pair.split("=") for line in instructions("ENV") for pair in line.split())
PREFIX = "/opt/cdc"
# Only root can be another user, and anyone else is not root already.
_UID = int(instructions("USER")[-1])
AS_USER = {"user": _UID, "group": _UID, "extra_groups": []} if os.geteuid() == 0 else {}


def install(home):
    """Runs the build stage on what .dockerignore lets in, with `home`/cdc in place of /opt/cdc."""
    source = home / "source"
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
        else:
            shutil.copy(ROOT / name, source / name)
    build_stage = (ROOT / "Dockerfile").read_text().split("\nFROM ")[0]
    for step in re.findall(r"^RUN (.+)", build_stage, re.MULTILINE):
        command = re.sub("^python", _python_for_user(), step).replace(PREFIX, str(home / "cdc"))
        subprocess.run(command, shell=True, cwd=source, env=os.environ | {"PYTHONPATH": ""}, umask=0o022, check=True)
    shutil.rmtree(source)
    return home / "cdc"


def _python_for_user():
    """Root's own Python may be in a home that is closed to others."""
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([python, "-Ic", "import ensurepip, tomllib"], cwd="/", check=True, **AS_USER)
            return python
    raise MissingProgram("Python 3.11 with venv that every user may run", "Debian has it as python3-venv.")

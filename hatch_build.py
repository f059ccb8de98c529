"""Compiles the decoder's inner loop with mypyc. Where that cannot be done, the same source runs as Python."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MODULE = Path("connectors/postgres/tuple_data.py")
EXTENSION = MODULE.stem + sysconfig.get_config_var("EXT_SUFFIX")
TRIAL = rf"""
from {".".join(MODULE.with_suffix("").parts)} import read_tuple
assert read_tuple(b"\0\2t\0\0\0\1an", 0, [bytes, bytes]) == ([b"a", b"null"], 9)
"""


def can_compile() -> bool:
    compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cl").split()[0]
    return bool(shutil.which(compiler)) and Path(sysconfig.get_path("include"), "Python.h").exists()


class CompileHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return ["mypy>=1.15", "setuptools>=70"] if can_compile() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        source = Path(self.root, MODULE)
        extension = self._compile(source) if can_compile() else None
        if version == "editable":
            # An extension hides its source, so an outdated one must not stay.
            source.with_name(EXTENSION).unlink(missing_ok=True)
            if extension:
                shutil.copy(extension, source.parent)
        elif extension:
            build_data["force_include"][str(extension)] = MODULE.with_name(EXTENSION).as_posix()
            build_data.update(infer_tag=True, pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _compile(self, source: Path) -> Path | None:
        """Away from its package, as mypyc then makes one file, which works under any."""
        scratch = Path(self._scratch.name)
        shutil.copy(source, scratch)
        extension = scratch / "trial" / MODULE.with_name(EXTENSION)
        extension.parent.mkdir(parents=True)
        try:
            _python(scratch, "-m", "mypyc", source.name)
            shutil.copy(scratch / EXTENSION, extension)
            # It would hide the source even if it could not be loaded, or only beside the build's own packages.
            _python(scratch / "trial", "-E", "-S", "-c", TRIAL)
        except (subprocess.CalledProcessError, OSError) as error:
            cause = getattr(error, "output", error)
            self.app.display_warning(f"{MODULE} stays Python, as compiling it failed:\n{cause}")
            return None
        return extension


def _python(directory: Path, *arguments: str) -> None:
    command = [sys.executable, *arguments]
    subprocess.check_output(command, cwd=directory, stderr=subprocess.STDOUT, text=True, errors="replace")

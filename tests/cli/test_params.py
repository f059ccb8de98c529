"""The file that the commands for inputs, outputs and contracts take."""

from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace

import msgspec
import pytest

from tests.support.commands import cdc

PARAMS = '{"metadata":{"exact":0.12345678901234567890123}}'

pytestmark = pytest.mark.parametrize("group", ["inputs", "outputs", "contract"])


@pytest.mark.parametrize("text", [PARAMS, f'\ufeff{{"api": "hub", "action": "any", "params": {PARAMS}}}'])
def test_params_are_sent_exactly_whether_alone_or_in_a_whole_request(group, text, tmp_path, monkeypatch):
    sent = []
    client = SimpleNamespace(request=lambda action, params, result: sent.append(msgspec.json.encode(params).decode()))
    monkeypatch.setattr(import_module(f"cdc.cli.{group}"), "signed_in", lambda url: nullcontext(client))
    (file := tmp_path / "given.json").write_text(text, "utf-8")
    assert cdc(group, "create", file, "--json").exit_code == 0
    assert sent == [PARAMS]


@pytest.mark.parametrize("content", [b"", b"[]", b'{"params": 1}', b'{"a": NaN}', b"\xff"])
def test_a_file_without_params_is_misuse(group, content, tmp_path, monkeypatch):
    monkeypatch.setattr(import_module(f"cdc.cli.{group}"), "signed_in", lambda url: nullcontext())
    (file := tmp_path / "given.json").write_bytes(content)
    done = cdc(group, "create", file)
    assert (done.exit_code, "a JSON object" in done.output) == (2, True)

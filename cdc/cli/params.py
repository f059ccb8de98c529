"""An action's params, from a file."""

from typing import IO, Any

import click
import msgspec


def read_params(file: IO[bytes], value_type: Any = msgspec.Raw) -> dict[str, Any]:
    """The file holds them, or a whole request. By default values stay raw text, so that no number is rounded."""
    decode = msgspec.json.Decoder(dict[str, value_type]).decode
    try:
        text = file.read().decode("utf-8-sig")
        params: dict[str, Any] = decode(msgspec.json.decode(text, type=dict[str, msgspec.Raw]).get("params", text))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise click.BadParameter(
            f"it must hold the params as a JSON object in UTF-8: {error}", param_hint="FILE"
        ) from None
    return params

"""An action's params, from a file."""

from typing import IO, Any

import click
import msgspec
from pydantic_core import from_json


def read_params(file: IO[bytes], value_type: Any = msgspec.Raw) -> dict[str, Any]:
    """The file holds them, or a whole request. By default values stay raw text, so that no number is rounded."""
    decode = msgspec.json.Decoder(dict[str, value_type]).decode
    try:
        text = file.read().decode("utf-8-sig")
        from_json(text, allow_inf_nan=False)  # It names the line of a mistake, where msgspec would count bytes.
        params: dict[str, Any] = decode(msgspec.json.decode(text, type=dict[str, msgspec.Raw]).get("params", text))
    except (ValueError, msgspec.DecodeError) as error:
        raise click.BadParameter(
            f"it must hold the params as a JSON object in UTF-8: {error}", param_hint="FILE"
        ) from None
    return params

"""Finds the passwords in a script, so that it can be shown without them.

A secret is each literal that can reach an option declared `secret`: directly, through definitions and `{{templates}}`,
or through a macro's option. So is whatever has a name like a password's, and a URL with a password. The script is only
split into words, since the error about one that does not parse must be cleaned too.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

from cdc.flows.catalogue import node_classes
from cdc.flows.compiler import MAX_MACRO_DEPTH, MAX_SCRIPT, Macros
from cdc.flows.syntax import ScriptError
from cdc.model.errors import ErrorCode, Refused

MASK = "********"
_SHORTEST_SCRUBBED = 4
"""To replace anything shorter within a sentence would rather give it away."""

_GAP = r"(?:[\s\u200b\ufeff]|%[^\n]*+)"
_TOKEN = re.compile(
    rf"""(?P<comment>%[^\n]*)
    |(?P<literal>'[^']*+(?:''[^']*+)*+'?|<<<.*?(?:>>>|\Z)|[0-9]+(?:\.[0-9]+)?\w*)
    |(?P<reference>"[^"\n]*"?)
    |(?P<sign>\|\||[|@.]|def(?={_GAP})){_GAP}*+(?P<head>(?<=[|@.])\w+|[\w.]*)
    |(?P<name>\w[\w.]*)""",
    re.VERBOSE | re.DOTALL,
)
_WORDS = (
    r"(?<![a-z])(?:pass|pwd?)(?![a-z])|passw(?:or)?d|passphrase|secret|token|credential|(?:api|access|private)_?key"
)
_SECRET_NAME = re.compile(_WORDS, re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*+:\S{0,1000}@|(?:password|pwd)=", re.IGNORECASE)
_CALL = re.compile(r"\s*\(")
_TEMPLATE = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")


class _MaskGiven(ScriptError):
    """It quotes nothing, so it needs no cleaning."""


@dataclass(eq=False)
class _Statement:
    """A definition, a node or an option, with the words that follow it."""

    sign: str
    name: str
    start: int
    node: "_Statement | None"
    """The node of an option."""
    tokens: list[re.Match[str]] = field(default_factory=list)

    def literals(self) -> list[re.Match[str]]:
        """Without the name in `env('NAME')`, which is how a script does without a secret."""
        names = {
            after
            for before, after in pairwise(self.tokens)
            if before["name"] == "env" and _CALL.match(before.string, before.end())
        }
        return [each for each in self.tokens if each["literal"] and each not in names]

    def uses(self) -> Iterator[str]:
        for each in self.tokens:
            yield from [each["name"]] if each["name"] else _TEMPLATE.findall(each[0])


class Secrets:
    def __init__(self, script: str, macros: Macros = lambda name: None, variables: Mapping[str, Any] = {}) -> None:
        if len(script) > MAX_SCRIPT:
            raise Refused(f"A script may have {MAX_SCRIPT:,} characters.", ErrorCode.LIMIT_EXCEEDED)
        self._script, self._variables = re.sub("\r\n?", "\n", script), variables
        self._macros = macros
        self._statements, self._comments = _split(self._script)
        self.defined = {each.name for each in self._statements if each.sign == "def"}
        self._hidden = _secret_statements(self._statements, macros, variables, {}, 0)
        self._literals = [literal for each in self._statements if each in self._hidden for literal in each.literals()]

    def values(self) -> list[str]:
        return [_text(each[0]) for each in self._literals]

    def shown_script(self, mask: str = MASK) -> str:
        edits = [(*each.span(), f"'{mask}'") for each in self._literals if each[0] != "''"]
        for comment in self._comments:
            if found := _in_comment().search(comment[0]) or _URL_PASSWORD.search(comment[0]):
                edits.append((comment.start() + found.start(), comment.end(), MASK))
        return _edited(self._script, edits)

    def shown_variables(self, mask: str = MASK) -> dict[str, Any]:
        hidden = {each.name for each in self._hidden if each.sign == "def"}
        return {name: mask if name in hidden else value for name, value in self._variables.items()}

    def scrub(self, message: str) -> str:
        given = [self._variables[name] for name, shown in self.shown_variables().items() if shown == MASK]
        values = self.values()
        values += [str(each) for value in given for each in (value if isinstance(value, list) else [value])]
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _SHORTEST_SCRUBBED:
                message = message.replace(value, MASK)
        return message

    def cleaned(self, error: Refused) -> Refused:
        """The compiler quotes what it does not understand, and that may be part of a badly quoted password."""
        if isinstance(error, _MaskGiven):
            return error
        if not isinstance(error, ScriptError):
            return Refused(self.scrub(str(error)), error.code)
        lines = self._script.split("\n")
        start = sum(len(each) + 1 for each in lines[: error.line - 1])
        at = start + error.column - 1
        before = [each for each in self._statements if each.start < at]
        suspects = [each for each in before if each.start >= start or each is before[-1]]
        starts_a_statement = any(each.start == at for each in self._statements) and "Unexpected" not in error.reason
        for each in suspects:
            is_odd = any(token["name"] not in (None, *self.defined) for token in each.tokens)
            if each in self._hidden and (is_odd or (each is before[-1] and not starts_a_statement)):
                reason = (
                    f"There is a mistake in the secret \"{each.name}\". A string is in single quotes, and '' is one."
                )
                return ScriptError(reason, error.line, error.column)
        # A long or escaped value is not quoted as it is written, so `scrub` would miss it.
        hidden = {each.name for each in self._hidden if each.sign == "def"}
        for each in self._statements:
            if (
                each.start == at
                and each.sign == "."
                and "has no option" not in error.reason
                and hidden & set(each.uses())
            ):
                return ScriptError(
                    f'"{each.name}" cannot take this value, which has a secret.', error.line, error.column
                )
        return ScriptError(self.scrub(error.reason), error.line, error.column)

    def restored(self, earlier: "Secrets | None") -> str:
        """The script with each mask replaced by what it stood for in an earlier one, where it must stay a secret.

        A definition is recognised by its name. A node must be unchanged, so that no password goes to another server.
        """
        known: dict[object, set[str]] = {}
        for key, literal in earlier._keyed(earlier._hidden) if earlier else ():
            known.setdefault(key, set()).add(literal[0])
        # What made a statement secret can itself be behind a mask: a URL's password, or a `{{template}}`.
        masks = {
            literal: place
            for place, each in enumerate(self._statements)
            for literal in each.literals()
            if literal[0] == f"'{MASK}'" or (each in self._hidden and MASK in literal[0])
        }
        edits = []
        for key, literal in self._keyed(self._hidden | {self._statements[place] for place in masks.values()}):
            if literal in masks:
                if _text(literal[0]) != MASK or len(known.get(key, ())) != 1:
                    is_secret = self._statements[masks[literal]] in self._hidden
                    advice = "" if is_secret else f" If you mean asterisks, write <<<{MASK}>>>."
                    raise _refusal(literal, f"This is the mask of a secret. Put the secret itself here again.{advice}")
                edits.append((*literal.span(), next(iter(known[key]))))
        script = _edited(self._script, edits)
        if earlier and masks:
            kept = {name: value for name, value in earlier._variables.items() if self._variables.get(name) == MASK}
            whole = Secrets(script, self._macros, {**self._variables, **kept})
            for literal, place in masks.items():
                if whole._statements[place] not in whole._hidden:
                    reason = "This is the mask of a secret that the new script would show. Give a value again."
                    raise _refusal(literal, reason)
        return script

    def _keyed(self, hidden: set[_Statement]) -> Iterator[tuple[object, re.Match[str]]]:
        nodes: dict[_Statement, list[str]] = {}
        for each in self._statements:
            words = [] if each in hidden else [literal[0] for literal in each.literals()]
            nodes.setdefault(each.node or each, []).extend([each.name, *words, *each.uses()] if words else [each.name])
        for each in self._statements:
            if each in hidden:
                literals = each.literals()
                place = (each.sign, each.name, len(literals), *(nodes[each.node] if each.node else ()))
                yield from (((place, index), literal) for index, literal in enumerate(literals))


def _refusal(mask: re.Match[str], reason: str) -> _MaskGiven:
    script, start = mask.string, mask.start()
    return _MaskGiven(reason, script.count("\n", 0, start) + 1, start - script.rfind("\n", 0, start))


def _split(script: str) -> tuple[list[_Statement], list[re.Match[str]]]:
    statements, comments, node = [_Statement("", "", 0, None)], [], None
    for token in _TOKEN.finditer(script):
        if token["comment"]:
            comments.append(token)
        elif token["sign"] == ".":
            statements.append(_Statement(".", token["head"], token.start("head"), node))
        elif token["sign"]:
            statements.append(node := _Statement(token["sign"], token["head"], token.start("head"), None))
        else:
            statements[-1].tokens.append(token)
    return statements, comments


def _secret_statements(
    statements: list[_Statement],
    macros: Macros,
    variables: Mapping[str, Any],
    by_macro: dict[str, set[str] | None],
    depth: int,
) -> set[_Statement]:
    def is_secret(each: _Statement) -> bool:
        texts = [literal[0] for literal in each.literals()]
        if each.sign == "def":
            texts.append(str(variables.get(each.name, "")))
        if any(map(_URL_PASSWORD.search, texts)) or (each.sign in ("def", ".") and _SECRET_NAME.search(each.name)):
            return True
        if each.node is None or each.node.sign != "||":
            return each.sign == "." and each.name in _secret_options()
        if (name := each.node.name) not in by_macro:
            by_macro[name] = None
            if depth < MAX_MACRO_DEPTH and (text := macros(name)) is not None:
                inner = _secret_statements(_split(re.sub("\r\n?", "\n", text))[0], macros, {}, by_macro, depth + 1)
                by_macro[name] = {found.name for found in inner if found.sign == "def"}
        return (names := by_macro[name]) is None or each.name in names

    definitions = {each.name: each for each in statements if each.sign == "def"}
    waiting = list(filter(is_secret, statements))
    found = set(waiting)
    while waiting:
        reached = {definitions[name] for name in waiting.pop().uses() if name in definitions} - found
        found |= reached
        waiting += reached
    return found


@cache
def _secret_options() -> frozenset[str]:
    options = (option for kind in node_classes().values() for option in kind.options.values() if option.secret)
    return frozenset(name for option in options for name in (option.name, *option.aliases))


@cache
def _in_comment() -> re.Pattern[str]:
    """Finds a line of a script that was commented out, or a note such as `password: x`."""
    return re.compile(rf"(?:{_WORDS}|{'|'.join(_secret_options())})\w{{0,64}}\s{{0,64}}[(=:]", re.IGNORECASE)


def _text(literal: str) -> str:
    if literal.startswith("<<<"):
        return literal[3:-3].strip()
    return literal[1:-1].replace("''", "'") if literal.startswith("'") else literal


def _edited(text: str, edits: list[tuple[int, int, str]]) -> str:
    parts, place = [], 0
    for start, end, replacement in sorted(edits):
        parts += [text[place:start], replacement]
        place = end
    return "".join([*parts, text[place:]])

"""Fields of a chart that was rendered with tokens in the place of values: fill one, or read its values back."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from keyturn.render.formats.finder import Finder
from keyturn.render.formats.place import Place
from keyturn.render.formats.template import Filling, Template
from keyturn.render.placeholders.lookup import Resolved
from keyturn.render.sites import written
from keyturn.values import Value


def fill(text: str, tokens: Mapping[str, Value], place: Place, doubt: Callable[[str], None] = lambda _: None) -> str:
    """One field's text with each alphanumeric token replaced, under any encodings, and encoded for its context.

    Raises InputError, without a location, for a value that cannot be put there with certainty.
    """
    return written(_token_template(text, tokens, place), place, _token_filling(tokens)._replace(doubt=doubt)).text


def find_tokens(text: str, tokens: Mapping[str, Value], place: Place) -> list[str]:
    """The tokens that `fill` would replace, in order."""
    return list(map(str, _token_template(text, tokens, place).references()))


def read_back(text: str, real: str, tokens: Mapping[str, Value], place: Place) -> list[tuple[str, Value]] | None:
    """What a consumer of `real` decodes at the place of each token in `text`, the same field of the token render.

    None if the two differ elsewhere, or `real` is not validly encoded there. The value survived if each pair is
    (token, tokens[token]).
    """
    try:
        readings = _token_template(text, tokens, place).read(real, _token_filling(tokens))
        return [(str(token), Value(found.encode(errors="surrogateescape"))) for token, found in readings]
    except ValueError:
        return None


@lru_cache(maxsize=16)
def _token_finder(tokens: tuple[str, ...]) -> Finder:
    return Finder(tokens, inline=False)


def _token_template(text: str, tokens: Mapping[str, Value], place: Place) -> Template:
    finder = _token_finder(tuple(tokens))
    return finder.template(text, place) if finder.may_hold(text) else Template(text, ())


def _token_filling(tokens: Mapping[str, Value]) -> Filling:
    return Filling(lambda token: as_resolved(tokens[str(token)]))


def as_resolved(value: Value) -> Resolved:
    return value if isinstance(value, Resolved) else Resolved(value.reveal())

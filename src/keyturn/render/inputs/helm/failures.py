"""A failed render as a message that holds no value."""

import re

from keyturn.errors import InputError
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.tokens import blind_tokens, tokens_for
from keyturn.values import Value
from keyturn.values.scrub import scrub

_POSITION = re.compile(r"templates/[^\s:)\"]+(?::\d+)*")


def explain(helm: Helm, failure: Failure) -> InputError:
    """If tokens fail at the same place, their message is shown, since it cannot hold a value."""
    inserts = [insert for insert in helm.values.inserts if insert.text not in ("", "true", "false")]
    tokens = blind_tokens(inserts)
    blind = helm.render(tokens) if inserts else failure
    if isinstance(blind, Failure) and _POSITION.findall(blind.message) == _POSITION.findall(failure.message):
        message = blind.message
        for insert, token in tokens.items():
            message = message.replace(token, f"<{insert.name}>")
        return InputError(message, blind.location)
    return InputError(scrubbed(helm, failure.message), failure.location)


def scrubbed(helm: Helm, text: str) -> str:
    inserts = helm.values.inserts
    values: list[Value] = [value for insert in inserts for value in (insert.value, insert.origin)]
    # A token is a hash of its value.
    values += [Value(token.encode()) for token in tokens_for(inserts).values()]
    # Helm prints a large number as a float.
    digits = [insert.text for insert in inserts if insert.is_typed and insert.text.isdigit()]
    return scrub(text, [*values, *(Value(f"{text[0]}.{text[1:]}".encode()) for text in digits)])

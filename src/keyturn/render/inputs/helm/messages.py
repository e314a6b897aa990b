"""The errors and warnings of Helm that Keyturn restates, as the source of Helm 3 and 4 spells them.

Helm quotes values in many of them, including those that a user wrote in plain text. Each function here takes Helm's
text and returns words that are safe to show.
"""

import re
from collections.abc import Iterable, Iterator

from keyturn.render.inputs.programs import (
    NETWORK_MESSAGES,
    PATH,
    UNKNOWN_CAUSE,
    YAML_MESSAGES,
    KnownMessage,
    full_message_hint,
    restate,
)
from keyturn.values.scrub import MASK

_RENDER_HINT = full_message_hint("`helm template` with the same values")
# The path of a value or of a template. Neither holds any of a value's content.
_KEY = r"[\w./~-]+"
_TEMPLATE = re.compile(r"(?:^|template: |error (?:at \(|in \(|on ))([\w./-]+/templates/[\w./@+-]+(?::\d+)?)", re.M)
_GO_TYPE = r"(?:string|bool|u?int\d*|float64|interface \{\}|\[\]interface \{\}|map\[string\]interface \{\})"

_CHART_MESSAGES = (
    KnownMessage(r"^chart requires kubeVersion: ([\w<>=~^|*,. +-]+) which", r"the chart needs Kubernetes \1"),
    KnownMessage(r"^invalid kube version", "--kube-version is not a version"),
    KnownMessage(r"invalid release name", "a release's name is up to 53 lower-case letters, digits, '-' and '.'"),
    KnownMessage(r"validation: (chart\.metadata\.\w+) .*?(is required|is invalid)", r"Chart.yaml: \1 \2"),
    KnownMessage(r"^library charts are not installable", "a library chart cannot be rendered by itself"),
    KnownMessage(r"missing in charts/ directory: ([\w, .-]+)", r"these dependencies are missing from charts/: \1"),
    KnownMessage(r"(?:is|are) larger than the maximum", "the chart, or a file of it, is larger than Helm allows"),
)
_TEMPLATE_MESSAGES = (
    KnownMessage(r'function "(\w+)" not defined', r"the function \1 is not defined"),
    KnownMessage(r'undefined variable "(\$\w+)"', r"the variable \1 is not defined"),
    KnownMessage(r"^parse error .*unexpected EOF", "the template lacks an {{ end }}"),
    KnownMessage(r"^parse error ", "the template's syntax is wrong"),
    # The name is shown only if the template spells it out, since it could otherwise be a value.
    KnownMessage(r'(?s)at <include "([\w./-]+)" .*no template "\1"', r"there is no template named \1"),
    KnownMessage(r'no template "|template "[\w./-]+" not defined', "it includes a template that does not exist"),
    KnownMessage(r"at <([$\w.]+)>:\s+nil pointer evaluating", r"nil pointer evaluating \1; a key above it is not set"),
    KnownMessage(r"at <([$\w.]+)>:\s+can't evaluate field", r"\1 asks for a field of what is not a mapping"),
    KnownMessage(r"range can't iterate over", "range is given what is neither a list nor a mapping"),
    KnownMessage(rf"wrong type for value; expected ({_GO_TYPE}); got ({_GO_TYPE})", r"expected \1; got \2"),
    KnownMessage(rf"invalid value; expected ({_GO_TYPE})", r"expected \1; got a value that is not set"),
    KnownMessage(r"wrong number of args for (\w+)", r"\1 is given the wrong number of arguments"),
    KnownMessage(r"error calling (?!include|tpl)(\w+): ", r"the function \1 failed"),
    KnownMessage(r"^YAML parse error on .* cannot unmarshal", "its output is not a Kubernetes object"),
)
_TPL_MESSAGES = (
    KnownMessage(r"^cannot parse template", "a value that it gives to tpl is not a valid template"),
    KnownMessage(r"nil pointer evaluating", "a value that it gives to tpl refers to a key that is not set"),
    KnownMessage(r"", "a value that it gives to tpl fails as a template"),
)
# Each says what the schema asks for, and nothing of the value. Older versions of Helm 3 use the second spelling.
_SCHEMA_MESSAGES = (
    KnownMessage(r"^missing propert(?:y|ies) ([\w', .-]+)$", r"lacks \1"),
    KnownMessage(rf"^({_KEY}) is required$", r"lacks '\1'"),
    KnownMessage(r"^[Aa]dditional propert(?:y|ies) ([\w', .-]+?)(?: is)? not allowed$", r"may not have \1"),
    KnownMessage(r"^got ([a-z]+), want ([a-z ]+)$", r"is \1, and must be \2"),
    KnownMessage(r"^Invalid type. Expected: ([a-z,\[\]]+), given: ([a-z]+)$", r"is \2, and must be \1"),
    KnownMessage(r"^.*[Dd]oes not match pattern ('.*')$", r"does not match pattern \1"),
    KnownMessage(r"^[\w.]+ must be one of (?:the following: )?(.*)", r"must be one of \1"),
    KnownMessage(r"^(?:String length |Array )?[Mm]ust (?:be|have) [a-z ]+ [\d.-]+(?: items)?$", r"is wrong: \g<0>"),
    KnownMessage(r"^((?:min|max|exclusive|multiple)\w+): got .*, want ([\d,.-]+)$", r"must meet \1: \2"),
)
_SCHEMA_LINE = re.compile(rf"^ *- (?:at '({_KEY})?'|({_KEY})|\(root\)): (.*)", re.MULTILINE)
_WARNINGS = (
    KnownMessage(r"(?i)this chart is deprecated", "this chart is deprecated"),
    KnownMessage(rf"skipped value for ({_KEY}): Not a table", r"\1 is a mapping in one place and not in another"),
    KnownMessage(
        rf"(?:table with non table for|destination for) ({_KEY}) ", r"\1 is a mapping in one place and not in another"
    ),
    KnownMessage(r"returned non-bool value", "a dependency's condition or tag is not a boolean"),
    KnownMessage(r"skipping unknown hook", "an object is left out, since its helm.sh/hook names an unknown hook"),
    KnownMessage(r"ImportValues missing table", "a dependency's import-values names a mapping that does not exist"),
    KnownMessage(r"found symbolic link in path", "the chart has a symbolic link, whose target is used"),
    KnownMessage(r"configuration file is (group|world)-readable", r"the kubeconfig is \1-readable"),
)
_FETCH_MESSAGES = (
    *NETWORK_MESSAGES,
    KnownMessage(r"lock file \(([\w.]+)\) is out of sync", r"\1 is out of date; run `helm dependency update`"),
    KnownMessage(r"no repository definition", "a dependency names a repository that Helm does not know"),
    KnownMessage(r"no cached repo", "a repository's index is missing; run `helm repo update`"),
    KnownMessage(r'chart "([\w./-]+)" .*not found in', r"the repository has no chart \1 of that version"),
    KnownMessage(r"can't get a valid version for \S+ \S+", "a dependency has no version that meets its constraint"),
    KnownMessage(rf"directory ({PATH}) not found", "the folder of a file:// dependency does not exist"),
    KnownMessage(r"not a valid chart repository", "the URL is not that of a chart repository"),
    KnownMessage(r"(?m): not found$|unable to locate any tags", "the registry has no such chart or version"),
    *_CHART_MESSAGES,
    *YAML_MESSAGES,
)

_FAIL = re.compile(r"execution error at \([^()\n]*\): (.*)", re.DOTALL)
_UNREADABLE_FILE = re.compile(r"cannot load ([\w.]+): ")
_ACTION = re.compile(r"\{\{(.*?)(?:\}\}|\Z)", re.DOTALL)
_STRING = re.compile(r'(\b(?:fail|required)\s+\(?(?:printf?\s+)?)?(?:(?<!\\)"((?:\\.|[^"\\])*+)"|`([^`]*)`)')
_PHRASE_END = re.compile(r"%[-+# .\d]*[a-zA-Z]|\\[nt]|\n")
_TWO_WORDS = re.compile(r"(?<!\S)(?=\S*?[^\W\d])\S++ ++\S*?[^\W\d]")


def render_problem(text: str, templates: Iterable[str]) -> str:
    """Restate why `helm template` failed. `templates` has the text of every template of the chart."""
    # What follows quotes a value, and the names in it are pieces of that value.
    own_text, in_tpl, tpl_text = text.partition("error calling tpl: ")
    place = _TEMPLATE.findall(own_text)[-1:] or _UNREADABLE_FILE.findall(own_text)[:1]
    if failed := _FAIL.match(text):
        place, cause = _TEMPLATE.findall(text)[:1], _authors_words(failed[1].strip(), templates)
    elif text.startswith("values don't meet the specifications of the schema"):
        problems = "; ".join(sorted(set(_schema_problems(text))))
        cause = f"the values do not meet the chart's schema: {problems or UNKNOWN_CAUSE}"
    elif in_tpl:
        cause = restate(tpl_text, _TPL_MESSAGES) or UNKNOWN_CAUSE
    else:
        cause = restate(text, (*_CHART_MESSAGES, *_TEMPLATE_MESSAGES, *YAML_MESSAGES)) or UNKNOWN_CAUSE
        if text.startswith("YAML parse error on "):
            cause = cause.replace("not valid YAML", "its output is not valid YAML")
    return ": ".join(["helm failed", *place, f"{cause} {_RENDER_HINT}"])


def render_warnings(stderr: str) -> list[str]:
    """Restate what a `helm template` that succeeded wrote to its standard error, each warning once."""
    unknown = f"a warning is withheld {_RENDER_HINT}"
    return list(dict.fromkeys(restate(line, _WARNINGS) or unknown for line in stderr.splitlines() if line.strip()))


def fetch_problem(text: str, command: str) -> str:
    """Restate why a `command` such as `helm pull` could not get a chart or its dependencies."""
    return f"{command} failed: {restate(text, _FETCH_MESSAGES) or UNKNOWN_CAUSE} {full_message_hint(f'`{command}`')}"


def _schema_problems(text: str) -> Iterator[str]:
    for pointer, dotted_path, problem in _SCHEMA_LINE.findall(text):
        path = ".Values" + (f".{dotted_path}" if dotted_path else pointer.replace("/", "."))
        yield f"{path} {restate(problem, _SCHEMA_MESSAGES) or 'is not valid'}"


def _authors_words(message: str, templates: Iterable[str]) -> str:
    """Return a message of `fail` or `required`, with a mask in place of all that the chart's author did not write."""
    is_written = bytearray(len(message))
    for phrase in {phrase for template in templates for phrase in _phrases(template) if phrase in message}:
        for found in re.finditer(rf"(?<!\w){re.escape(phrase)}(?!\w)", message):
            is_written[found.start() : found.end()] = b"\1" * len(phrase)
    runs = ((message[run.start() : run.end()], run[0][0]) for run in re.finditer(b"\0+|\1+", is_written))
    return "".join(text if written else re.sub(r"(?s)\S(?:.*\S)?", MASK, text) for text, written in runs)


def _phrases(template: str) -> Iterator[str]:
    """Yield the fixed pieces of text that a template can put in a message.

    A single word could be a password that the chart has as its default. It counts only as an argument of `fail` or
    `required`.
    """
    parts = _ACTION.split(template)
    texts = [(text, False) for text in parts[::2]]
    for is_message, quoted, raw in (string for action in parts[1::2] for string in _STRING.findall(action)):
        texts.append((quoted.replace('\\"', '"') or raw, bool(is_message)))
    for text, is_message in texts:
        phrases = filter(None, map(str.strip, _PHRASE_END.split(text)))
        yield from (phrase for phrase in phrases if is_message or _TWO_WORDS.search(phrase))

"""What an Application asks of Helm, through Argo CD's variables, `plugin.env` and `plugin.parameters`.

All of it is a tenant's text. It is parsed into options, and neither a shell nor Helm sees it as arguments.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from keyturn.errors import InputError
from keyturn.render.inputs.helm.options import SET_FLAGS, HelmOptions, ValuesText
from keyturn.stores.repository import inside, repository_root

_SHORT = {"-f": "--values", "-n": "--namespace", "-a": "--api-versions"}
_TEXTS = {"--namespace": "namespace", "--name-template": "release", "--kube-version": "kube_version"}
_WITH_VALUE = {"--values", "--api-versions", *_TEXTS, *(f"--{flag}" for flag in SET_FLAGS)}
_SWITCHES = ("--include-crds", "--no-hooks", "--skip-tests", "--skip-schema-validation")
# They do not change what is rendered here.
_IDLE = ("--debug", "--create-namespace", "--dependency-update")
_ALLOWED = ", ".join(sorted([*_WITH_VALUE, *_SWITCHES, "--skip-crds"]))
_PARAMETERS = {"values-files": "array", "values": "string", "helm-parameters": "map", "release-name": "string"}
_ONE_FILE = re.compile(r"[^=\\{}]+=([^\\{}]+)")


class _Parameter(msgspec.Struct):
    name: str = ""
    string: str | None = None
    array: list[str] | None = None
    map: dict[str, str] | None = None


def helm_options(environment: Mapping[str, str]) -> HelmOptions:
    options = HelmOptions(
        # An Application outside Argo CD's own namespace is called NAMESPACE_NAME.
        release=environment.get("ARGOCD_APP_NAME", "").rpartition("_")[2] or None,
        # Left to itself, Helm would take the sidecar's namespace.
        namespace=environment.get("ARGOCD_APP_NAMESPACE") or "default",
        kube_version=environment.get("KUBE_VERSION") or None,
        api_versions=tuple(filter(None, environment.get("KUBE_API_VERSIONS", "").split(","))),
        # As Argo CD does for its own charts. To leave out CRDs that were there would have them pruned.
        include_crds=True,
    )
    for flag, value in _flags(_variable(environment, "HELM_ARGS")):
        options = _with_flag(options, flag, value)
    if text := _variable(environment, "HELM_VALUES"):
        options = replace(options, values=(*options.values, ValuesText("HELM_VALUES", text)))
    for parameter in _parameters(environment):
        options = _with_parameter(options, parameter)
    return options


def has_helm_settings(environment: Mapping[str, str]) -> bool:
    return bool(
        _variable(environment, "HELM_ARGS") or _variable(environment, "HELM_VALUES") or _parameters(environment)
    )


def _variable(environment: Mapping[str, str], name: str) -> str:
    return environment.get(f"ARGOCD_ENV_{name}") or environment.get(f"ARGOCD_ENV_{name.lower()}", "")


def _flags(arguments: str) -> Iterator[tuple[str, str]]:
    # As a shell splits an unquoted variable in AVP's recipe: quotes and backslashes reach Helm as they are.
    words = iter(re.findall(r"[^ \t\r\n]+", arguments))
    for word in words:
        if word[:2] in _SHORT:
            word = _SHORT[word[:2]] + (word[2:] and f"={word[2:].removeprefix('=')}")
        flag, equals, value = word.partition("=")
        if flag in _WITH_VALUE:
            if not (value := value if equals else next(words, "")):
                raise InputError(f"HELM_ARGS: {flag} needs a value")
            yield flag, value
        elif flag in (*_SWITCHES, *_IDLE, "--skip-crds") and value in ("", "true", "false"):
            yield flag, value or "true"
        elif re.fullmatch(r"--?[-a-z]{1,40}", flag):
            raise InputError(f"HELM_ARGS may not have {flag}; it may have {_ALLOWED}")
        else:
            raise InputError("HELM_ARGS has a word that belongs to no flag; put a value with spaces in HELM_VALUES")


def _with_flag(options: HelmOptions, flag: str, value: str) -> HelmOptions:
    change: dict[str, Any] = {}
    if flag in _TEXTS:
        change[_TEXTS[flag]] = value
    elif flag in _SWITCHES:
        change[flag[2:].replace("-", "_")] = value == "true"
    elif flag == "--skip-crds":
        change["include_crds"] = value != "true"
    elif flag == "--values":
        change["values"] = (*options.values, *map(_file, value.split(",")))
    elif flag == "--api-versions":
        change["api_versions"] = (*options.api_versions, *value.split(","))
    elif flag == "--set-file":
        change["sets"] = (*options.sets, *(("set-file", _set_file(pair)) for pair in value.split(",")))
    elif flag not in _IDLE:
        change["sets"] = (*options.sets, (flag[2:], value))
    return replace(options, **change)


def _set_file(pair: str) -> str:
    """Escapes and lists are refused, so that the file which is checked is the one that Helm reads."""
    if not (match := _ONE_FILE.fullmatch(pair)):
        raise InputError("HELM_ARGS: write --set-file as KEY=FILE, without backslashes or braces")
    _file(match[1])
    return pair


def _file(name: str) -> Path:
    file = inside(repository_root(), name)
    # Helm takes these for standard input and for URLs, even if there is such a file.
    if file is None or name.strip() in ("", "-") or ":" in name:
        raise InputError("a file that the Application names for Helm is outside its repository")
    return Path(name)


def _parameters(environment: Mapping[str, str]) -> list[_Parameter]:
    try:
        text = environment.get("ARGOCD_APP_PARAMETERS") or "null"
        parameters: list[_Parameter] = msgspec.json.decode(text, type=list[_Parameter] | None) or []
    except msgspec.DecodeError:
        raise InputError("ARGOCD_APP_PARAMETERS is not a JSON list of plugin parameters") from None
    for parameter in parameters:
        if parameter.name not in _PARAMETERS:
            raise InputError(f"there is no plugin parameter {parameter.name[:60]}; there are {', '.join(_PARAMETERS)}")
        if any(getattr(parameter, kind) for kind in {"string", "array", "map"} - {_PARAMETERS[parameter.name]}):
            raise InputError(f"give the plugin parameter {parameter.name} as `{_PARAMETERS[parameter.name]}`")
    # Files before inline values, in whichever order they are listed.
    return sorted(parameters, key=lambda parameter: list(_PARAMETERS).index(parameter.name))


def _with_parameter(options: HelmOptions, parameter: _Parameter) -> HelmOptions:
    match parameter:
        case _Parameter("values-files", array=[*names]):
            return replace(options, values=(*options.values, *map(_file, names)))
        case _Parameter("values", string=str(text)):
            return replace(options, values=(*options.values, ValuesText("the parameter values", text)))
        case _Parameter("helm-parameters", map=dict(pairs)):
            for key, text in pairs.items():
                # As in Argo CD's own parameters, a comma is text unless the value is a {list}.
                escaped = text if text[:1] + text[-1:] == "{}" else re.sub(r"(?<!\\),", r"\\,", text)
                options = _with_flag(options, "--set", f"{key}={escaped}")
        case _Parameter("release-name", string=str(name)) if name:
            return replace(options, release=name)
    return options

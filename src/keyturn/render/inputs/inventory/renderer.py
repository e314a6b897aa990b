"""Working out the values of variables: decrypting, rendering, and following references to other variables.

As in Ansible, this happens only when a variable is used, so a fault in an unused one does not matter.
"""

import os
import re
from typing import Any

from jinja2 import UndefinedError

from keyturn.errors import InputError, Location
from keyturn.manifests import ansible_vault
from keyturn.render.inputs.inventory import jinja
from keyturn.render.inputs.inventory.definition import InventorySettings
from keyturn.render.inputs.inventory.filters import DecryptedText, MandatoryError, UnsupportedError, to_plain_data
from keyturn.render.inputs.inventory.jinja import AnsibleUndefined, LazyValue, SharedDict, SharedList
from keyturn.render.inputs.inventory.messages import (
    UndefinedVariableError,
    check_features,
    fatal_error,
    name_if_code,
    template_error,
)
from keyturn.render.inputs.inventory.secret_files import SECRETS_FOLDER, SecretFiles
from keyturn.render.inputs.inventory.tree import (
    DeferredError,
    JinjaTemplate,
    LocatedMapping,
    VaultText,
    as_template,
    placeholder_error,
)

# Ansible defines these variables itself. To treat one as undefined would let `| default(...)` give another result.
_MAGIC_VARIABLES = re.compile(
    r"ansible_\w+|inventory_(?:dir|file|hostname|hostname_short)|template_(?:host|path|fullpath|mtime|run_date|uid)"
    r"|hostvars|groups|group_names|play_hosts|playbook_dir|role_(?:name|names|path)|environment|vars|item"
    r"|omit|now|undef|query|q|lipsum"
)
_LOOKUP_OPTIONS = {"env": ("default",), "file": ("lstrip", "rstrip"), "template": ()}
_REFERENCE = re.compile(r"\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}")


class VariableRenderer:
    """Evaluates parts of one inventory's tree on demand, each at most once."""

    def __init__(self, variables: LocatedMapping, files: SecretFiles, settings: InventorySettings) -> None:
        self._variables = variables
        self._files = files
        self._password_file = settings.vault_password_file
        # Results by the id of their source. The source is kept with its result, so that its id is not reused.
        self._results: dict[int, tuple[Any, Any]] = {}
        # The templates that are being rendered, innermost last.
        self._active: list[JinjaTemplate] = []

    def value(self, raw: Any) -> Any:
        """Return the finished value of a part of the tree. Raises InputError if it cannot be worked out."""
        if isinstance(raw, DeferredError):
            raise raw.error()
        if not isinstance(raw, JinjaTemplate | VaultText | dict | list):
            return raw
        if id(raw) not in self._results:
            self._results[id(raw)] = raw, self._evaluate(raw)
        return self._results[id(raw)][1]

    def shallow_value(self, raw: Any) -> Any:
        """Like `value`, but leave the items of a list or mapping unevaluated, so that they keep their lines."""
        target = self._referenced_variable(raw)
        if isinstance(target, dict | list):
            return target
        return raw if isinstance(raw, dict | list) else self.value(raw)

    def file(self, path: str, location: Location) -> Any:
        """Return a file under `files/secrets/`, rendered as by Ansible's template lookup."""
        content, name = self._files.read(path, location)
        raw = as_template(content.decode(errors="surrogateescape"), Location(name), is_file=True)
        if isinstance(raw, JinjaTemplate):
            try:
                content.decode()
            except UnicodeDecodeError:
                problem = "this file is not UTF-8 text, and rendering would damage it; add `template: false`"
                raise InputError(problem, location) from None
        return self.value(raw)

    def _referenced_variable(self, raw: Any) -> Any:
        """Return the variable that a template of just `{{ name }}` stands for, else None."""
        reference = _REFERENCE.fullmatch(raw.source) if isinstance(raw, JinjaTemplate) else None
        return self._variables.get(reference[1]) if reference else None

    def _evaluate(self, raw: JinjaTemplate | VaultText | dict[Any, Any] | list[Any]) -> Any:
        if isinstance(raw, VaultText):
            content = ansible_vault.decrypt(raw.text, self._password_file, raw.location)
            text = DecryptedText(content.decode(errors="surrogateescape"))
            return self.value(placeholder_error(text, raw.location) or text)
        if isinstance(raw, JinjaTemplate):
            if any(raw is each or (raw.is_file and raw == each) for each in self._active):
                raise InputError("this template refers to itself, directly or through other variables", raw.location)
            self._active.append(raw)
            try:
                # Most templates only name a variable, and compiling one costs far more than all else per entry.
                target = self._referenced_variable(raw)
                return _shared(self._render(raw)) if target is None else self.value(target)
            finally:
                self._active.pop()
        try:
            if isinstance(raw, dict):
                return SharedDict({self.value(key): self.value(item) for key, item in raw.items()})
            return SharedList(map(self.value, raw))
        except UndefinedVariableError as error:  # The container is defined, so `default` does not apply to it.
            raise InputError(error.message, error.location) from None

    def _value_or_undefined(self, raw: Any) -> Any:
        try:
            return self.value(raw)
        except UndefinedVariableError as error:
            cause = error
            return AnsibleUndefined(exc=lambda _: cause)  # type: ignore[arg-type]

    def _resolve(self, name: str) -> Any:
        """Return what a name means in a template."""
        if name in self._variables:
            return LazyValue(self._variables[name], self._value_or_undefined)
        if name == "lookup":
            return self._lookup
        if _MAGIC_VARIABLES.fullmatch(name):
            return LazyValue(name, _refuse_magic)
        return AnsibleUndefined(name=name)

    def _lookup(self, kind: str, term: str, **options: Any) -> Any:
        """Ansible's `lookup` function, for the kinds `env`, `file` and `template`."""
        template = self._active[-1]
        kind, term = kind.removeprefix("ansible.builtin."), to_plain_data(term)
        if kind not in _LOOKUP_OPTIONS:
            raise UnsupportedError(f"the lookup {name_if_code(kind, template)}is not supported")
        if isinstance(as_template(term, template.location), JinjaTemplate):
            raise UnsupportedError("a template inside a lookup's argument is not supported; join the parts with ~")
        if options.keys() - _LOOKUP_OPTIONS[kind]:
            raise UnsupportedError(f"this option of the {kind} lookup is not supported")
        if kind == "env":
            # Keyturn's environment holds the credentials of whole stores, which an inventory's author may not have.
            if not template.on_command_line:
                raise UnsupportedError(
                    """the env lookup works only on the command line: -e "x={{ lookup('env', 'X') }}" """
                )
            if term not in os.environ and "default" not in options:
                raise UnsupportedError(f"the environment variable {name_if_code(term, template)}is not set")
            found = os.environ.get(term, options.get("default"))
            return self.value(placeholder_error(str(found), template.location) or found)
        folder = re.match(r"(?:\./)?files/secrets/" + ("|secrets/" if kind == "file" else ""), term)
        if not folder:
            raise UnsupportedError(f"the {kind} lookup takes only paths that start with {SECRETS_FOLDER}/")
        if kind == "template":
            return self.file(term[folder.end() :], template.location)
        text = self._files.read(term[folder.end() :], template.location)[0].decode(errors="surrogateescape")
        text = text.lstrip() if options.get("lstrip") else text
        return text.rstrip() if options.get("rstrip", True) else text

    def _render(self, template: JinjaTemplate) -> Any:
        try:
            environment, tree = jinja.parse(template.source, in_yaml=not template.is_file)
            check_features(environment, tree, template)
            result = jinja.run(environment, tree, self._resolve)
            if isinstance(result, AnsibleUndefined):
                result._fail_with_undefined_error()
        except (InputError, MemoryError):
            raise
        except MandatoryError as error:
            raise fatal_error(error.__cause__ or error, template) from None
        except Exception as error:
            raise template_error(error, template) from None
        if isinstance(result, str):
            # Jinja drops the last newline, and Ansible puts back as many as are missing.
            lacking = _final_newlines(template.source) - _final_newlines(result)
            return result + "\n" * lacking if lacking > 0 else result
        try:
            to_plain_data(result)
        except (UndefinedError, UnsupportedError, UndefinedVariableError) as error:
            raise fatal_error(error, template) from None
        return result


def _shared(value: Any) -> Any:
    """Return a copy of a template's result that other templates may read but not change."""
    if isinstance(value, dict):
        return SharedDict({key: _shared(item) for key, item in value.items()})
    return SharedList(map(_shared, value)) if isinstance(value, list) else value


def _final_newlines(text: str) -> int:
    return len(text) - len(text.rstrip("\n"))


def _refuse_magic(name: str) -> None:
    raise UnsupportedError(f"Ansible's own variable {name} is not supported; set it with -e")

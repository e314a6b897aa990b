"""Turn variables into their values: decrypt, render, and follow references to other variables."""

import os
import re
from typing import Any

from jinja2 import UndefinedError

from keyturn.errors import InputError, Location
from keyturn.manifests import ansible_vault
from keyturn.render.inputs.inventory import dialect
from keyturn.render.inputs.inventory.dialect import Lazy, Missing, SharedDict, SharedList
from keyturn.render.inputs.inventory.failures import UndefinedVariable, check_features, explain, final, named
from keyturn.render.inputs.inventory.files import SECRETS_FOLDER, SecretFiles
from keyturn.render.inputs.inventory.filters import Decrypted, Mandatory, Unsupported, plain
from keyturn.render.inputs.inventory.settings import InventorySettings
from keyturn.render.inputs.inventory.tree import Encrypted, Mapping, Refused, Template, as_template, unresolved

# Ansible defines these, so even `| default(...)` on one must not pass for its result.
_MAGIC = re.compile(
    r"ansible_\w+|inventory_(?:dir|file|hostname|hostname_short)|template_(?:host|path|fullpath|mtime|run_date|uid)"
    r"|hostvars|groups|group_names|play_hosts|playbook_dir|role_(?:name|names|path)|environment|vars|item"
    r"|omit|now|undef|query|q|lipsum"
)
_REFERENCE = re.compile(r"\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}")


class Renderer:
    def __init__(self, variables: Mapping, files: SecretFiles, settings: InventorySettings) -> None:
        self._variables = variables
        self._files = files
        self._password_file = settings.vault_password_file
        # By id; the raw object is kept with its value so that the id stays taken.
        self._done: dict[int, tuple[Any, Any]] = {}
        self._active: list[Template] = []

    def value(self, raw: Any) -> Any:
        """The finished value of a part of the tree."""
        if isinstance(raw, Refused):
            raise raw.error()
        if not isinstance(raw, Template | Encrypted | dict | list):
            return raw
        if id(raw) not in self._done:
            self._done[id(raw)] = raw, self._evaluate(raw)
        return self._done[id(raw)][1]

    def unfold(self, raw: Any) -> Any:
        """Like `value`, but leaves the items of a list or mapping as they are, with their lines."""
        target = self._referent(raw)
        if isinstance(target, dict | list):
            return target
        return raw if isinstance(raw, dict | list) else self.value(raw)

    def file(self, path: str, location: Location) -> Any:
        """A file under files/secrets/, as Ansible's template lookup gives it."""
        content, name = self._files.read(path, location)
        raw = as_template(content.decode(errors="surrogateescape"), Location(name), is_file=True)
        if isinstance(raw, Template):
            try:
                content.decode()
            except UnicodeDecodeError:
                problem = "this file is not UTF-8 text, and rendering would damage it; add `template: false`"
                raise InputError(problem, location) from None
        return self.value(raw)

    def _referent(self, raw: Any) -> Any:
        """The variable that a template of just `{{ name }}` stands for, else None."""
        reference = _REFERENCE.fullmatch(raw.source) if isinstance(raw, Template) else None
        return self._variables.get(reference[1]) if reference else None

    def _evaluate(self, raw: Template | Encrypted | dict[Any, Any] | list[Any]) -> Any:
        if isinstance(raw, Encrypted):
            content = ansible_vault.decrypt(raw.text, self._password_file, raw.location)
            text = Decrypted(content.decode(errors="surrogateescape"))
            return self.value(unresolved(text, raw.location) or text)
        if isinstance(raw, Template):
            if any(raw is each or (raw.is_file and raw == each) for each in self._active):
                raise InputError("this template refers to itself, directly or through other variables", raw.location)
            self._active.append(raw)
            try:
                # Most templates only name a variable, and compiling one costs far more than all else per entry.
                target = self._referent(raw)
                return _shared(self._render(raw)) if target is None else self.value(target)
            finally:
                self._active.pop()
        try:
            if isinstance(raw, dict):
                return SharedDict({self.value(key): self.value(item) for key, item in raw.items()})
            return SharedList(map(self.value, raw))
        except UndefinedVariable as error:  # The container is defined, so `default` does not apply to it.
            raise InputError(error.message, error.location) from None

    def _value_or_missing(self, raw: Any) -> Any:
        try:
            return self.value(raw)
        except UndefinedVariable as error:
            cause = error
            return Missing(exc=lambda _: cause)  # type: ignore[arg-type]

    def _resolve(self, name: str) -> Any:
        if name in self._variables:
            return Lazy(self._variables[name], self._value_or_missing)
        if name == "lookup":
            return self._lookup
        if _MAGIC.fullmatch(name):
            return Lazy(name, _refuse_magic)
        return Missing(name=name)

    def _lookup(self, kind: str, term: str, **options: Any) -> Any:
        template = self._active[-1]
        kind, term = kind.removeprefix("ansible.builtin."), plain(term)
        if kind not in ("env", "file", "template"):
            raise Unsupported(f"the lookup {named(kind, template)}is not supported")
        if isinstance(as_template(term, template.location), Template):
            raise Unsupported("a template inside a lookup's argument is not supported; join the parts with ~")
        if options.keys() - {"env": {"default"}, "file": {"lstrip", "rstrip"}, "template": set()}[kind]:
            raise Unsupported(f"this option of the {kind} lookup is not supported")
        if kind == "env":
            # Our environment holds the credentials of whole stores, which an inventory's author may not have.
            if not template.on_command_line:
                raise Unsupported("""the env lookup works only on the command line: -e "x={{ lookup('env', 'X') }}" """)
            if term not in os.environ and "default" not in options:
                raise Unsupported(f"the environment variable {named(term, template)}is not set")
            found = os.environ.get(term, options.get("default"))
            return self.value(unresolved(str(found), template.location) or found)
        folder = re.match(r"(?:\./)?files/secrets/" + ("|secrets/" if kind == "file" else ""), term)
        if not folder:
            raise Unsupported(f"the {kind} lookup takes only paths that start with {SECRETS_FOLDER}/")
        if kind == "template":
            return self.file(term[folder.end() :], template.location)
        text = self._files.read(term[folder.end() :], template.location)[0].decode(errors="surrogateescape")
        text = text.lstrip() if options.get("lstrip") else text
        return text.rstrip() if options.get("rstrip", True) else text

    def _render(self, template: Template) -> Any:
        try:
            environment, tree = dialect.parse(template.source, in_yaml=not template.is_file)
            check_features(environment, tree, template)
            result = dialect.run(environment, tree, self._resolve)
            if isinstance(result, Missing):
                result._fail_with_undefined_error()
        except (InputError, MemoryError):
            raise
        except Mandatory as error:
            raise final(error.__cause__ or error, template) from None
        except Exception as error:
            raise explain(error, template) from None
        if isinstance(result, str):
            # Jinja drops the last newline, and Ansible puts back as many as are missing.
            lacking = _final_newlines(template.source) - _final_newlines(result)
            return result + "\n" * lacking if lacking > 0 else result
        try:
            plain(result)
        except (UndefinedError, Unsupported, UndefinedVariable) as error:
            raise final(error, template) from None
        return result


def _shared(value: Any) -> Any:
    if isinstance(value, dict):
        return SharedDict({key: _shared(item) for key, item in value.items()})
    return SharedList(map(_shared, value)) if isinstance(value, list) else value


def _final_newlines(text: str) -> int:
    return len(text) - len(text.rstrip("\n"))


def _refuse_magic(name: str) -> None:
    raise Unsupported(f"Ansible's own variable {name} is not supported; set it with -e")

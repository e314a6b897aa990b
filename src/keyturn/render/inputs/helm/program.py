"""`helm template`, with the values on its standard input."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from keyturn.errors import InputError, Location
from keyturn.kube.fields import leaves
from keyturn.kube.objects import Object
from keyturn.manifests.writer import dump
from keyturn.render.inputs import programs
from keyturn.render.inputs.helm.chart import Chart
from keyturn.render.inputs.helm.messages import render_problem, render_warnings
from keyturn.render.inputs.helm.options import DEFAULT_RELEASE, HelmOptions
from keyturn.render.inputs.helm.outputs import Output, read_output
from keyturn.render.inputs.helm.sets import Integer, assign, key_text
from keyturn.render.inputs.helm.tokens import tokens_for
from keyturn.render.inputs.helm.values import Insert, Values
from keyturn.values import Value
from keyturn.values.scrub import scrub

_PARALLEL = 4
# The first prints values. With the others, Helm would not pick the namespace that the rest of the run uses.
_DROPPED = ("HELM_DEBUG", "HELM_NAMESPACE", "HELM_KUBECONTEXT")
_DEBUG_HINT = re.compile(r"\s*Use --debug flag to render out invalid YAML")


@dataclass(frozen=True, slots=True)
class Failure:
    """A run of Helm that gave no objects. Many are trials that no user sees; `Helm.error_for` reports one."""

    # This may quote values.
    message: str = field(repr=False)
    # Every template ran, so each guard in the chart has passed, but the result is not YAML or not objects.
    is_syntax: bool
    location: Location
    # False if Helm succeeded, and the message is Keyturn's own about the output.
    is_from_helm: bool = False


@dataclass(frozen=True, slots=True)
class Helm:
    chart: Chart
    values: Values
    options: HelmOptions

    def render(self, stand_ins: Mapping[Insert, str], *, validate: bool = False) -> Output | Failure:
        """Only real values are validated, since a token fits no schema."""
        return self.template(self.values.tree(stand_ins), validate=validate)

    def render_each(
        self, variants: Iterable[Mapping[Insert, str]], *, validate_first: bool = False
    ) -> list[Output | Failure]:
        with ThreadPoolExecutor(_PARALLEL) as pool:
            runs = [
                pool.submit(self.render, variant, validate=validate_first and not number)
                for number, variant in enumerate(variants)
            ]
            return [run.result() for run in runs]

    def template(self, tree: Object, *, validate: bool) -> Output | Failure:
        integers = {path: int(leaf) for path, leaf in leaves(tree) if isinstance(leaf, Integer)}
        for path, number in integers.items():
            tree = assign(tree, path, number)
        command = [self.options.program, "template", "--values=-", *self._flags(validate)]
        command += [f"--set={key_text(path)}={number}" for path, number in integers.items()]
        command += ["--", self.options.release or DEFAULT_RELEASE, str(self.chart.path)]
        environment = {name: value for name, value in os.environ.items() if name not in _DROPPED}
        done = programs.run(command, dump(tree).encode(), environment)
        here = Location(self.chart.label)
        if done.returncode:
            message = _DEBUG_HINT.sub("", programs.error_text(done))
            for name, content in self.chart.contents.items():
                if name in message and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise InputError("Helm reads no UTF-16; save the file as UTF-8", Location(f"{here}/{name}"))
            return Failure(message, message.startswith("YAML parse error on "), here, is_from_helm=True)
        try:
            return read_output(done.stdout.decode(), self.chart.label, done.stderr.decode(errors="replace"))
        except UnicodeDecodeError:
            return Failure("the chart's output is not UTF-8", True, here)
        except InputError as error:
            return Failure(error.message, True, error.location or here)

    def error_for(self, failure: Failure) -> InputError:
        """Return the error that tells the user about a failed render. It holds no value."""
        if failure.is_from_helm:
            problem = self._without_stored_keys(render_problem(failure.message, self.chart.templates()))
        else:
            # The reader names fields, and a value or its token that broke the YAML may have become one.
            inserts = self.values.inserts
            tokens = (Value(token.encode()) for token in tokens_for(inserts).values())
            problem = scrub(failure.message, [*(insert.value for insert in inserts), *tokens])
        return InputError(problem, failure.location)

    def warnings_for(self, output: Output) -> list[str]:
        """Return the warnings that Helm gave with an output, in words that hold no value."""
        warnings = render_warnings(output.remarks)
        return [f"{self.chart.label}: helm: {self._without_stored_keys(warning)}" for warning in warnings]

    def _without_stored_keys(self, text: str) -> str:
        """Hide the keys that came from the store. A restated message names keys, which are otherwise no secret."""
        keys = self.values.in_keys
        tokens = (Value(token.encode()) for token in tokens_for(keys).values())
        return scrub(text, [*(key.value for key in keys), *tokens])

    def _flags(self, validate: bool) -> list[str]:
        options = self.options
        named = {
            "namespace": options.namespace,
            "kube-context": options.context,
            "kubeconfig": options.kubeconfig,
            "kube-version": options.kube_version,
            "api-versions": ",".join(options.api_versions),
        }
        switches = {
            "include-crds": options.include_crds,
            "no-hooks": options.no_hooks,
            "skip-tests": options.skip_tests,
            "skip-schema-validation": options.skip_schema_validation or not validate,
        }
        flags = [f"--{name}={value}" for name, value in named.items() if value]
        return flags + [f"--{name}" for name, is_on in switches.items() if is_on]

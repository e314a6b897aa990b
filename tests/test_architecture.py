"""The rules for the shape of the source that import-linter cannot state. docs/architecture.md explains them."""

import ast
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"
DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@cache
def modules():
    """The syntax tree of each module, by its dotted name."""
    names = {path: ".".join(path.relative_to(SOURCE).with_suffix("").parts) for path in SOURCE.rglob("*.py")}
    return {name.removesuffix(".__init__"): ast.parse(path.read_text()) for path, name in names.items()}


@cache
def packages():
    return {".".join(path.parent.relative_to(SOURCE).parts) for path in SOURCE.rglob("__init__.py")}


def imports(module):
    """Yield the dotted name of each thing that a module imports from Keyturn, wherever in the module that is."""
    for node in ast.walk(modules()[module]):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "keyturn":
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("keyturn."))


@cache
def entry_points(package):
    for node in modules()[package].body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return set(ast.literal_eval(node.value))
    return set()


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def public_definitions(tree):
    """Yield the public classes and functions of a module, and the public methods of those classes."""
    for node in tree.body:
        if isinstance(node, DEFINITIONS) and not node.name.startswith("_"):
            yield node
            if isinstance(node, ast.ClassDef):
                yield from public_definitions(node)


def test_a_package_is_used_only_through_its_entry_points():
    trespasses = set()
    for module in modules():
        for name in imports(module):
            steps = name.split(".")
            for depth in range(2, len(steps)):
                package = ".".join(steps[:depth])
                if (
                    package in packages()
                    and not is_within(module, package)
                    and steps[depth] not in entry_points(package)
                ):
                    trespasses.add(f"{module} imports {package}.{steps[depth]}")

    assert sorted(trespasses) == []


def test_no_module_imports_itself_through_others():
    graph = {
        module: {name if name in modules() else name.rpartition(".")[0] for name in imports(module)} - {module}
        for module in modules()
    }

    order = list(TopologicalSorter(graph).static_order())

    assert set(order) == set(modules())


def test_no_class_name_means_two_things():
    homes = defaultdict(list)
    for module, tree in modules().items():
        for node in tree.body:
            # The runtime is a library of its own, which applications import by its documented names.
            if (
                isinstance(node, ast.ClassDef)
                and not node.name.startswith("_")
                and not is_within(module, "keyturn.runtime")
            ):
                homes[node.name].append(module)

    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_every_module_and_everything_public_has_a_docstring():
    # A method that overrides one with a docstring shares that contract.
    methods = defaultdict(set)
    bases = {}
    for tree in modules().values():
        for owner in (node for node in tree.body if isinstance(node, ast.ClassDef)):
            bases[owner.name] = [ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in owner.bases]
            methods[owner.name] = {node.name for node in owner.body if isinstance(node, DEFINITIONS)}

    def inherited(name):
        return {each for base in bases.get(name, ()) if base != name for each in methods[base] | inherited(base)}

    missing = [module for module, tree in modules().items() if not ast.get_docstring(tree)]
    for module, tree in modules().items():
        owners = {node: owner.name for owner in tree.body if isinstance(owner, ast.ClassDef) for node in owner.body}
        for node in public_definitions(tree):
            is_overload = any(ast.unparse(each).endswith(("overload", ".setter")) for each in node.decorator_list)
            if not (ast.get_docstring(node) or is_overload or node.name in inherited(owners.get(node))):
                missing.append(f"{module}: {node.name}")

    assert missing == []

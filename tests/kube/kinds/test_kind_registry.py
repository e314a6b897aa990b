"""A kind of workload is one module and one line of the registry, and everything else finds it there."""

import importlib
import pkgutil

import pytest

from keyturn.kube import kinds
from keyturn.kube.kinds import KINDS, RollingWorkload, Workload, group_workloads, make_workload, resource_of, typed_kind
from keyturn.kube.refs import ref_of

each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def body(resource, owner=None):
    metadata = {"name": "web", "namespace": "shop", "uid": resource.kind}
    if owner:
        named = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "web", "uid": owner["kind"]}
        metadata["ownerReferences"] = [named | {"controller": True}]
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": {}}


def test_every_kind_that_a_module_defines_is_registered_once():
    modules = [
        importlib.import_module(f"{kinds.__name__}.{each.name}") for each in pkgutil.iter_modules(kinds.__path__)
    ]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    assert {each for each in classes if issubclass(each, Workload) and "resource" in vars(each)} == set(KINDS)
    assert len({kind.resource for kind in KINDS}) == len(KINDS)


@each_kind
def test_an_object_gets_the_class_and_the_resource_of_its_kind(kind):
    ref = ref_of(body(kind.resource))
    assert (type(make_workload(ref, {})), resource_of(ref)) == (kind, kind.resource)


@each_kind
def test_each_name_that_kubectl_takes_means_the_kind(kind):
    resource = kind.resource
    names = (resource.kind, resource.plural, f"{resource.plural}.{resource.group}", *kind.short_names)
    assert set(map(typed_kind, names)) == {resource.kind.lower()}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.template_path], ids=lambda kind: kind.__name__)
def test_a_pod_is_grouped_under_the_top_of_its_chain_of_owners(kind):
    chain = [body(kind.resource)]
    chain += [body(kind.intermediate, chain[-1])] if kind.intermediate else []
    pod = body(kinds.registry.BarePod.resource, chain[-1])

    (workload,) = group_workloads([*chain, pod])

    assert (type(workload), workload.pods) == (kind, [pod])


@each_kind
def test_only_a_rolling_kind_is_restarted_by_an_edit_of_its_template(kind):
    found = body(kind.resource)
    assert (kind(ref_of(found), found).restart_obstacle({}) is None) == issubclass(kind, RollingWorkload)


def test_a_known_name_in_another_group_is_an_unknown_kind():
    found = {"apiVersion": "apps.kruise.io/v1beta1", "kind": "StatefulSet", "metadata": {"name": "web"}}
    workload = make_workload(ref_of(found), found)
    assert (type(workload), workload.restart_obstacle({})) == (Workload, "Keyturn cannot restart a StatefulSet")

"""From a placeholder to its value."""

import pytest

from keyturn.errors import Location, ServiceError
from tests.support.placeholders import PATH, P, Run, b64, manifest, piped


def test_a_default_is_for_not_found_only():
    run = Run(paths={"denied": ServiceError("denied")}, pw="")
    assert run.field('<path:later#pw | default "a  b">') == "a  b"
    assert run.field(piped("jsonPath {.a} | default x | base64encode", "nope")) == b64("x")
    assert run.field(piped("default x")) == ""
    with pytest.raises(ServiceError, match="denied"):
        run.field("<path:denied#pw | default x>")


def test_a_path_is_read_once_across_forms_and_calls():
    run = Run(pw="x")
    run.text(manifest(annotations=PATH, data={"a": "<pw>"}) + manifest(b=P))
    (slot,) = run.resolver.values({"a": [f"u:{P}"]}, Location("values.yaml"))
    assert slot.path == ("a", 0)
    assert slot.real() == "u:x"
    assert len(run.reads) == 1

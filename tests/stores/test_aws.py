import json
import os

import boto3
import pytest
from moto.server import ThreadedMotoServer

from keyturn.errors import InputError
from keyturn.stores.aws import AwsStore
from keyturn.stores.store import Address, NotFoundError, UnavailableError

LOGIN = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"}


@pytest.fixture(scope="module")
def endpoint():
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(scope="module")
def aws(endpoint):
    session = boto3.Session("testing", "testing")
    return lambda region="us-east-2": session.client("secretsmanager", region, endpoint_url=endpoint)


@pytest.fixture(scope="module")
def store(endpoint):
    return AwsStore(LOGIN | {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-2"})


def texts(secret):
    return {key: field.value.reveal() for key, field in secret.items()}


def test_fields_and_versions(aws, store):
    old = aws().create_secret(Name="/prod/db", SecretString='{"pw": "old", "ratio": 1.10}')["VersionId"]
    new = aws().put_secret_value(SecretId="/prod/db", SecretString=json.dumps({"pw": 'n"\u00e9w\n'}))["VersionId"]
    latest = store.read(Address("/prod/db"))
    assert (texts(latest), latest.version) == ({"pw": 'n"\u00e9w\n'.encode()}, new)
    assert json.loads(latest["SecretString"].value.reveal()) == {"pw": 'n"\u00e9w\n'}
    for version in ("AWSPREVIOUS", old):
        assert texts(store.read(Address("/prod/db", version))) == {"pw": b"old", "ratio": b"1.10"}


def test_binary_and_the_region_of_an_arn(aws, store):
    arn = aws("eu-west-1").create_secret(Name="key", SecretBinary=b"\xff\0")["ARN"]
    assert texts(store.read(Address(arn))) == {"SecretBinary": b"\xff\0"}
    with pytest.raises(NotFoundError, match="us-east-2"):
        store.read(Address("key"))


def test_refusals(aws, store, endpoint):
    aws().create_secret(Name="gone", SecretString="a")
    aws().delete_secret(SecretId="gone")
    with pytest.raises(NotFoundError, match="deleted"):
        store.read(Address("gone"))
    with pytest.raises(InputError, match="a version is"):
        store.read(Address("gone", "1"))
    with pytest.raises(UnavailableError, match="no credentials"):
        AwsStore({"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-2"}).read(Address("gone"))
    with pytest.raises(InputError, match="AWS_ROLE_ARN"):
        AwsStore({"AWS_ROLE_ARN": "arn:aws:iam::1:role/other"})


def test_report_16_a_plain_text_secret(aws, endpoint, keyturn):
    aws().create_secret(Name="s", SecretString="hunter2")
    manifest = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  pw: <path:s#SecretString>\n"
    settings = LOGIN | {"AVP_TYPE": "awssecretsmanager", "AWS_ENDPOINT_URL": endpoint}
    result = keyturn("generate", "-", input=manifest, env=settings)
    assert 'pw: "hunter2"' in result.stdout, result.stderr

"""NO_PROXY, by the rules of Go's net/http."""

import pytest

from keyturn.go.proxies import environment_proxy


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("", "api.example.com", False),
        ("", "localhost", True),
        ("", "127.0.0.2", True),
        ("", "[::1]", True),
        ("*", "api.example.com", True),
        ("example.com", "example.com", True),
        ("example.com", "api.example.com", True),
        ("example.com", "badexample.com", False),
        (".example.com", "example.com", False),
        ("*.example.com", "api.example.com", True),
        (" a.test ,, EXAMPLE.com", "Example.COM", True),
        ("example.com:443", "example.com", True),
        ("example.com:443", "example.com:6443", False),
        (":443", "example.com.", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/24", "example.com", False),
        ("192.0.2.0/99", "192.0.2.7", False),
        ("2.7", "192.0.2.7", False),
        ("2001:db8::/32", "[2001:db8::1]", True),
        ("2001:db8:0::1", "[2001:db8::1]", True),
        ("[2001:db8::1]:443", "[2001:db8::1]", True),
    ],
)
def test_no_proxy_covers_what_it_covers_in_go(no_proxy, host, is_direct):
    proxy = environment_proxy(f"https://{host}", {"HTTPS_PROXY": "proxy:3128", "no_proxy": no_proxy})

    assert proxy == ("" if is_direct else "proxy:3128")


def test_each_scheme_has_its_own_variable_and_upper_case_comes_first():
    environment = {"HTTPS_PROXY": "upper", "https_proxy": "lower", "http_proxy": "plain", "ALL_PROXY": "unused"}

    assert environment_proxy("https://example.com", environment) == "upper"
    assert environment_proxy("http://example.com", environment) == "plain"

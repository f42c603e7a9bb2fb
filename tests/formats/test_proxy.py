import pytest

from nodesmith.formats.proxy import proxy_for


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "a.test", False),
        ("", "localhost", True),
        ("", "127.0.0.9", True),
        ("*", "a.test", True),
        ("b.test, A.test", "a.test", True),
        ("a.test", "x.a.test", True),
        ("a.test", "xa.test", False),
        (".a.test", "a.test", False),
        ("*.a.test", "x.a.test", True),
        ("a.test:443", "a.test", True),
        ("a.test:80", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "192.0.2.1", False),
        ("[2001:db8::1]:443", "2001:db8::1", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(no_proxy, host, direct):
    environ = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": no_proxy}
    assert (proxy_for("https", host, 443, environ) is None) == direct


def test_each_scheme_has_its_own_variable():
    assert proxy_for("https", "a.test", 443, {"HTTP_PROXY": "proxy.test"}) is None


@pytest.mark.parametrize("setting", ["socks5://u:hunter2@p.test", "http://u:hunter2@p.test:x"])
def test_an_unusable_proxy_is_an_error_that_hides_its_login(setting):
    with pytest.raises(ValueError, match=r"^HTTPS_PROXY is not a plain HTTP proxy; write [^@]*$"):
        proxy_for("https", "a.test", 443, {"HTTPS_PROXY": setting})

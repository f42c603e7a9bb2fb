import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nodesmith.images.importer.importing import ImageFetch
from nodesmith.images.importer.replies import retry_after
from nodesmith.images.importer.request import Client
from nodesmith.images.importer.source import ImageCredentials, Remote
from tests.lab import disks
from tests.lab.imageserver import ImageServer, Proxy, Route
from tests.lab.pki import make_ca

LOGIN = ("robot", "pä55:word")


@pytest.fixture
def image(packed):
    return packed["zstd"]


@pytest.fixture
def imports(disk, image, golden, sha256):
    """Whether a source gives the whole disk, and the digest of the whole file."""

    def imports(source, **options):
        imported = ImageFetch(source, **options).import_to(golden)
        return disks.same_bytes(golden, disk) and imported.digests["sha256"] == sha256(image)

    return imports


def ranges_asked(server):
    return [request.headers.get("Range") for request in server.requests]


def test_without_the_ca_the_fault_names_the_issuer_and_the_field(server, image, refusal):
    fault = refusal(Remote(server.add("/image", image), trust_field="spec.images[0].trustBundle"))

    assert (fault.reason, fault.waiting) == ("UnknownAuthority", False)
    assert "Image Server Root CA" in fault.message
    assert "spec.images[0].trustBundle" in fault.message


@pytest.mark.parametrize(
    ("status", "reason", "waiting"),
    [
        (204, "ImportFailed", False),
        (206, "ImportFailed", False),
        (302, "ImportFailed", False),
        (400, "ImportFailed", False),
        (401, "Unauthorized", False),
        (403, "Unauthorized", False),
        (404, "NotFound", False),
        (429, "ServerError", True),
        (503, "ServerError", True),
    ],
)
def test_a_status_becomes_its_reason_without_the_urls_secrets(
    status, reason, waiting, server, serve, image, refusal
):
    url = serve(image, status=status).url.replace("//", "//robot:hunter2@") + "?token=hunter2"

    fault = refusal(Remote(url, server.ca.pem))

    assert (fault.reason, fault.waiting) == (reason, waiting)
    assert str(status) in fault.message and "hunter2" not in fault.message


def test_a_closed_port_is_worth_waiting_for(refusal):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        fault = refusal(Remote(f"https://127.0.0.1:{unheard.getsockname()[1]}/image"))

    assert (fault.reason, fault.waiting) == ("ConnectionFailed", True)


def test_plain_http_to_a_tls_port_is_a_fault(server, refusal):
    assert refusal(Remote(f"http://localhost:{server.port}/image")).reason == "ConnectionFailed"


def test_chunked_replies_and_unescaped_paths_work(serve, image, imports):
    assert imports(serve(image, "/disk images/débian.raw", chunked=True))


def test_ten_redirects_are_followed_and_a_loop_is_not(serve, image, imports, refusal):
    assert "more than 10 times" in refusal(serve(path="/loop", redirect="loop")).message

    serve(image, "/0")
    hops = [serve(path=f"/{hop + 1}", redirect=f"{hop}?hop=1") for hop in range(10)]
    assert imports(hops[-1])


@pytest.mark.parametrize(
    "location", ["file:///no/such/file", "https://localhost:port/", "https://[/", "https://a..b/"]
)
def test_a_redirect_to_no_web_address_is_refused(location, serve, refusal):
    assert "not an http or https address" in refusal(serve(redirect=location)).message


def test_a_redirect_out_of_tls_needs_a_checksum(serve, image, imports, refusal, sha256):
    with ImageServer(tls=False) as plain:
        source = serve(redirect=plain.add("/image", image))

        assert "set the image's checksum" in refusal(source).message
        assert plain.requests == []
        assert imports(source, checksum=f"sha256:{sha256(image)}")


def test_a_login_follows_a_redirect_on_its_own_server(serve, image, imports):
    serve(image, "/real", login=LOGIN)
    source = serve(redirect="/real", login=LOGIN)

    assert imports(replace(source, credentials=ImageCredentials(*LOGIN)))
    assert imports(replace(source, url=source.url.replace("//", "//robot:p%C3%A455%3Aword@")))


@pytest.mark.parametrize("elsewhere", ["another port", "another name"])
def test_a_login_never_reaches_another_server(elsewhere, server, serve, image, imports):
    with ImageServer(ca=server.ca) as other:
        storage = other if elsewhere == "another port" else server
        url = storage.add("/blob", image)
        if elsewhere == "another name":
            url = url.replace("localhost", "127.0.0.1")

        assert imports(
            replace(serve(redirect=url, login=LOGIN), credentials=ImageCredentials(*LOGIN))
        )

    assert storage.requests[-1].path == "/blob"
    assert "Authorization" not in storage.requests[-1].headers


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_the_environments_proxy_is_used_with_its_login(
    scheme, image, imports, refusal, monkeypatch
):
    ca = make_ca()
    context = ca.leaf("images.test").server_context() if scheme == "https" else None
    with ImageServer(context, tls=False) as server, Proxy(login=("me", "s3cret")) as proxy:
        source = Remote(server.add("/image", image).replace("localhost", "images.test"), ca.pem)
        monkeypatch.setenv("NO_PROXY", "other.test")
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url)
        assert refusal(source).reason == "Unauthorized"

        monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url.replace("//", "//me:s3cret@"))
        assert imports(source)

    assert "Proxy-Authorization" not in server.requests[0].headers


@pytest.mark.parametrize("status", [403, 503])
def test_an_answer_that_may_be_the_proxys_own_names_the_proxy(status, refusal, monkeypatch):
    with ImageServer(tls=False) as proxy:
        proxy.add("/image", status=status)
        monkeypatch.setenv("NO_PROXY", "other.test")
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:s3cret@"))
        fault = refusal(Remote("http://images.test/image"))

    assert fault.seen.endswith(f"through the proxy {proxy.url}")
    assert fault.fix.startswith("check the proxy and NO_PROXY")


def test_the_first_byte_may_take_longer_than_a_connection_may(serve, image, imports, monkeypatch):
    monkeypatch.setattr("nodesmith.images.importer.request.CONNECT_TIMEOUT", 1.0)

    assert imports(serve(image, first_byte_delay=1.2))


@pytest.mark.parametrize(
    "habit", [{"first_byte_delay": 600}, {"hang_at": 100_000}, {"trickle": (1, 0.01)}]
)
def test_a_server_that_hangs_or_trickles_makes_no_progress(habit, serve, image, refusal):
    fault = refusal(serve(image, **habit), stall_timeout=0.4)

    assert fault.reason == "NoProgress"
    assert "stallTimeout" in fault.message


def test_a_slow_download_may_outlast_the_stall_timeout(serve, image, imports):
    assert imports(serve(image, trickle=(image.stat().st_size // 25, 0.05)), stall_timeout=1)


@pytest.mark.parametrize(
    "habit", [{}, {"chunked": True}, {"last_modified": "Mon, 05 Jan 2026 10:00:00 GMT"}]
)
def test_a_cut_download_resumes_where_it_stopped(habit, server, serve, image, imports):
    assert imports(serve(image, ranges=True, cut_at=200_000, cuts=2, **habit))

    assert ranges_asked(server) == [None, "bytes=200000-", "bytes=400000-"]


def test_a_download_of_no_stated_length_learns_it_from_the_resume(server, serve, image, imports):
    with_length = Route(image, ranges=True, cut_at=200_000, cuts=1)

    assert imports(serve(image, ranges=True, chunked=True, cut_at=200_000, then=with_length))
    assert ranges_asked(server) == [None, "bytes=200000-", "bytes=400000-"]


def test_a_resume_outlasts_a_moment_of_503(server, serve, image, imports):
    recovering = Route(status=503, then=Route(image, ranges=True))

    assert imports(serve(image, ranges=True, cut_at=200_000, then=recovering))
    assert ranges_asked(server) == [None, "bytes=200000-", "bytes=200000-"]


@pytest.mark.parametrize("habit", [{}, {"ranges": True, "headers": {"ETag": 'W/"weak"'}}])
def test_without_a_strong_validator_a_cut_download_starts_again(
    habit, server, serve, image, imports
):
    assert imports(serve(image, cut_at=200_000, cuts=1, **habit))

    assert ranges_asked(server) == [None, None]


def test_a_file_that_changed_during_the_cut_is_never_spliced(serve, image, imports):
    old = b"\0\1" * 20_000_000  # raw, and longer than the disk that replaces it

    assert imports(serve(old, ranges=True, cut_at=30_000_000, then=Route(image, ranges=True)))


def test_a_server_that_ignores_if_range_is_caught_by_its_etag(server, serve, image, imports):
    changed = Route(image, ranges=True, last_modified='"old"', headers={"ETag": '"new"'})
    old = b"\0\1" * (image.stat().st_size // 2) + bytes(image.stat().st_size % 2)

    assert imports(serve(old, headers={"ETag": '"old"'}, cut_at=200_000, then=changed))
    assert ranges_asked(server) == [None, "bytes=200000-", None]


def test_a_download_that_is_always_cut_gives_up(server, serve, disk, refusal):
    fault = refusal(serve(disk, cut_at=1 << 20))

    assert (fault.reason, fault.waiting) == ("ConnectionFailed", True)
    assert "was cut after 1 MiB of 24 MiB" in fault.message
    assert len(server.requests) == 3


@pytest.mark.parametrize("status", [401, 503])
def test_a_servers_fault_reads_alike_for_all_its_files(status, serve, refusal):
    first, second = (serve(path=path, status=status) for path in ("/a", "/b"))
    fault = refusal(first)
    assert fault == refusal(second)
    assert f"`nodesmith check {first.url.removesuffix('/a')}`" in fault.fix


@pytest.mark.parametrize("chunked", [False, True])
def test_interim_replies_are_passed_over(serve, image, imports, chunked):
    assert imports(serve(image, interim=(103, 102, 100, 103, 199), chunked=chunked))


NOON = "Fri, 01 Jan 2038 12:00:00 GMT"


@pytest.mark.parametrize(
    ("status", "asked", "seconds", "waiting"),
    [
        (429, "7", 7, True),
        (503, " 120 ", 120, False),
        (503, "9" * 5000, 900, False),
        (429, NOON, 900, False),
        (429, "Thu, 01 Jan 1998 12:00:00 GMT", None, True),
        (429, "Fri, 01 Jan 99999999999 12:00:00 GMT", None, True),
        (429, "-5", None, True),
        (503, "soon", None, True),
        (500, "7", None, True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_retry_after_is_read_in_both_forms_and_bounded(
    serve, refusal, status, asked, seconds, waiting
):
    fault = refusal(serve(status=status, headers={"Retry-After": asked}))

    assert (fault.reason, fault.waiting) == ("ServerError", waiting)
    assert getattr(fault, "seconds", None) == seconds
    assert ("asks for a wait" in fault.seen) == bool(seconds)


def test_a_date_in_retry_after_counts_from_the_server_s_own_clock():
    headers = {"Date": NOON, "Retry-After": NOON.replace(":00 ", ":30 ")}

    assert retry_after(SimpleNamespace(status=503, headers=headers)) == 30


def test_a_busy_server_gets_its_wait_before_a_download_is_resumed(
    serve, image, imports, monkeypatch
):
    waits, begin = [], Client.__init__

    def without_sleep(client, *arguments, **options):
        begin(client, *arguments, **options)
        client.aborted.wait = waits.append

    monkeypatch.setattr(Client, "__init__", without_sleep)
    busy = Route(status=429, headers={"Retry-After": "30"}, then=Route(image, ranges=True))

    assert imports(serve(image, ranges=True, cut_at=1000, then=busy))
    assert waits == [0, 30]


def test_a_proxy_that_speaks_tls_is_refused_by_name(refusal, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "https://robot:hunter2@127.0.0.1:1")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)

    fault = refusal(Remote("https://images.invalid/disk.raw"))

    assert fault.reason == "InvalidConfig" and "https:// proxies" in fault.message
    assert "HTTPS_PROXY" in fault.message and "hunter2" not in fault.message

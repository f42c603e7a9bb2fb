import pytest

from nodesmith.api.catalog import ImageCatalog
from nodesmith.api.disk import Disk
from nodesmith.api.reasons import Fault
from tests.images.manifests import catalog, disk, image

URL = "https://images.invalid/a"
HEX = "9f" * 32


@pytest.mark.parametrize(
    "text",
    [
        f"sha256:{HEX}",
        f"SHA256:{HEX.upper()}\n",
        HEX,
        f"{HEX}  disk image.raw.xz",
        f"{HEX} *disk.raw",
        f"SHA256 (disk.raw) = {HEX}",
        f"SHA2-256(disk.raw)= {HEX}",
    ],
)
def test_a_checksum_is_read_as_tools_print_it(text):
    [entry] = ImageCatalog.parse(catalog(image("a", URL, checksum=text))).spec.images
    assert entry.checksum == f"sha256:{HEX}"


@pytest.mark.parametrize(
    ("obj", "said"),
    [
        (catalog(image("a", URL, checksum=f"sha512:{HEX}")), "is not a checksum"),
        (catalog(image("a", URL, checksum=HEX[:-1])), "is not a checksum"),
        (catalog(image("a")), "set one of talos, url, registry, file"),
        (catalog(image("a", URL, file="/a")), "exclude each other"),
        (catalog(image("a", "https://ann:s3cret@host/a")), "credentials.secret"),
        (catalog(image("a", URL), image("a", URL)), "2 images have the name a"),
        (catalog(*(image(n, dataVolumeName="v") for n in "ab")), "dataVolumeName v"),
        (catalog(image("../a", URL)), "is not a name"),
        (catalog(image("a", URL, dataVolumeName="../../a")), "is not a name"),
        (catalog(image("a", URL), name="a.b"), "CATALOG.IMAGE"),
        (catalog(image("a", URL), storage="20"), "1Mi or more"),
        (catalog(image("a", talos={"version": "v1.13"})), "full Talos version"),
        (disk(image="a/../b"), "CATALOG.IMAGE"),
        (disk(), "storage for a blank disk"),
    ],
)
def test_a_mistake_is_named_with_its_fix(obj, said):
    with pytest.raises(Fault, match=said) as raised:
        (Disk if obj["kind"] == "Disk" else ImageCatalog).parse(obj)
    assert "s3cret" not in raised.value.message

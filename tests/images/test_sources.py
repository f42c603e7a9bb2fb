"""Every source in the model has a row, and each backend imports it or refuses it.

To add a source:

1. Add its field to the entry and its `ONE_OF` in `api/catalog.py`, and to `api/golden.py`.
2. Add a row to `SOURCES` in `images/sources.py`. The row says which field identifies the image,
   what the local importer reads, and how a DataVolume spells it. Either backend may refuse it.
3. Add CDI's form of it to `api/cdi.py`, unless that is `http`.
4. Add a sample to this file.

A test here fails for a source with no row, and for one that a backend neither imports nor refuses.
A source that does not come down to a URL or a file also needs a reader, in
`images/importer/source.py` and `readers.py`.
"""

from pathlib import Path

import pytest

from nodesmith.api.catalog import ImageCatalog, ImageEntry, ImageSettings
from nodesmith.api.cdi import DataVolume
from nodesmith.api.golden import GoldenImageSpec, Origin
from nodesmith.api.reasons import Fault
from nodesmith.images.access import Access
from nodesmith.images.cdi.messages import classify
from nodesmith.images.cdi.objects import import_volume
from nodesmith.images.cdi.observing import volume_of
from nodesmith.images.controllers import cluster_backend, local_backend
from nodesmith.images.drift import differences, replacement_name
from nodesmith.images.entries import goldens_of
from nodesmith.images.sources import SOURCES, image_source
from tests.images.manifests import catalog, image

NOT_SOURCES = {
    "name",
    "arch",
    "checksum",
    "checksum_url",
    "credentials",
    *ImageSettings.model_fields,
}
# Two different images of each source, and the backends that refuse it.
EXAMPLES = {
    "talos": ({"talos": {"version": "v1.13.5"}}, {"talos": {"version": "v1.13.6"}}, ()),
    "url": ({"url": "https://images.invalid/a"}, {"url": "https://images.invalid/b"}, ()),
    "registry": ({"registry": "images.invalid/a:1"}, {"registry": "images.invalid/a:2"}, ()),
    "file": ({"file": "/images/a"}, {"file": "/images/b"}, ("cdi",)),
    "data_volume_name": ({"dataVolumeName": "a"}, {"dataVolumeName": "b"}, ("cdi", "local")),
}
each_source = pytest.mark.parametrize("row", SOURCES, ids=lambda row: row.field)


def golden_of(fields):
    return goldens_of(ImageCatalog.parse(catalog(image("a", **fields), storage="1Gi")))[0]


def test_every_source_in_the_model_has_a_row():
    assert {row.field for row in SOURCES} == set(ImageEntry.model_fields) - NOT_SOURCES


@each_source
@pytest.mark.parametrize("backend", ["local", "cdi"])
def test_each_backend_imports_a_source_or_refuses_it_with_a_fix(row, backend):
    fields, _, refused_by = EXAMPLES[row.field]
    golden = golden_of(fields)
    assert image_source(golden.spec) is row
    goldens = (cluster_backend() if backend == "cdi" else local_backend(Path("unused"))).goldens
    if backend in refused_by:
        with pytest.raises(Fault) as refusal:
            goldens.check(golden)
        assert refusal.value.fix
        return
    goldens.check(golden)
    if backend == "local":
        source = Access().source(golden)
        assert str(source) == row.address(golden.spec)
    else:
        written = DataVolume.parse(import_volume(golden, golden.name, Access()))
        assert written.url.removeprefix("docker://") == row.address(golden.spec)
        assert differences(golden, volume_of(written, None, golden.key)) == ()


@each_source
def test_another_image_of_a_source_is_recorded_and_named_differently(row):
    first, second = map(golden_of, EXAMPLES[row.field][:2])
    assert replacement_name(first) != replacement_name(second)
    if row.identity:
        assert row.identity in GoldenImageSpec.model_fields
        assert getattr(Origin.of(first.spec), row.identity) == row.address(first.spec)


@pytest.mark.parametrize(
    "error",
    [
        'Get "{url}": x509: certificate signed by unknown authority',
        'Get "{url}": x509: certificate has expired',
        'Get "{url}": dial tcp: lookup images.invalid: no such host',
        'Get "{url}": connect: connection refused',
        "expected status code 200, got 503",
        "expected status code 200, got 401",
    ],
)
def test_cdi_reports_a_servers_fault_alike_for_all_its_files(error):
    urls = (f"https://images.invalid:8443/{path}" for path in ("a.raw", "b.raw?key=s3cret"))
    first, second = (classify(error.format(url=url), "the bundle", url) for url in urls)
    assert first == second
    assert "`nodesmith check https://images.invalid:8443`" in first.fix

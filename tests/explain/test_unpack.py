"""An archive is read whole or not at all, since a part of one would look healthy."""

import bz2
import gzip
import lzma
from contextlib import suppress

import pytest

from nodesmith.api.kinds import Key
from nodesmith.explain.archive import Gathered, pack
from nodesmith.explain.unpack import unpack
from nodesmith.store.protocol import BadTarget
from tests.harness import resource

OBJECTS = {
    Key.of(obj): obj
    for obj in (resource(kind, "a", {}, namespace="n") for kind in ("Disk", "Host", "NodePool"))
}
PACKED = pack(Gathered("a store", 0, objects=OBJECTS))
PLAIN = gzip.decompress(PACKED)


@pytest.fixture
def objects_in(tmp_path):
    def read(data):
        (tmp_path / "case").write_bytes(data)
        return unpack(tmp_path / "case").objects

    return read


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, bz2.compress])
def test_it_may_be_unpacked_or_packed_anew(objects_in, compress):
    assert objects_in(compress(PLAIN)) == OBJECTS


def test_one_that_is_cut_short_is_refused(objects_in):
    cuts = [PLAIN[:size] for size in range(0, len(PLAIN.rstrip(b"\0")) + 512, 128)]
    for data in (*cuts, PACKED[:-1], PLAIN.replace(b"/Host.", b"/Hose.")):
        with pytest.raises(BadTarget, match="not a whole archive"):
            objects_in(data)


def test_a_flipped_bit_never_gives_other_objects(objects_in):
    for place, byte in enumerate(PACKED):
        with suppress(BadTarget):
            assert objects_in(PACKED[:place] + bytes([byte ^ 1]) + PACKED[place + 1 :]) == OBJECTS

"""Which of a provider's facts make its build id."""

import pytest

from helpers import MI210
from tunery.providers import ProviderInfo


def build_id(**facts):
    return ProviderInfo("mine", MI210, 1, facts, "made-up", ()).build


@pytest.mark.parametrize("name", ["fastpath", "fast_path", "code_path", "path", "version"])
@pytest.mark.parametrize("before, after", [("on", "off"), ("avx2/fma", "sse2/x87"), ("1.2", "1.3"), ("", "1")])
def test_a_switch_counts_whatever_its_name(name, before, after):
    assert build_id(**{name: before}) != build_id(**{name: after})


@pytest.mark.parametrize("name", ["library_path", "libpath"])
@pytest.mark.parametrize("place", ["/opt/rocm/lib/libx.so", "lib/x.so", "libx.so", "libx.so.1.2", ""])
def test_where_a_file_lies_does_not_count(name, place):
    assert build_id(version="1", **{name: place}) == build_id(version="1")

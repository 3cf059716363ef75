"""What the providers that ship with Tunery declare and offer, as far as that shows without a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest

from tunery.providers import provider_class
from tunery_kernels.miopen import installation


@pytest.mark.parametrize("name", ["cpu", "cudnn", "custom", "hipdnn", "kernels", "miopen"])
def test_each_states_its_consumers(name):
    assert provider_class(name).consumers == ("hipdnn", "miopen")


def test_the_gpu_package_offers_its_runtime_without_loading_a_vendors_library():
    script = "import sys; from tunery_kernels.gpu import GpuRuntime, open_driver; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {module.partition(".")[0] for module in modules}
    assert packages & {"cuda", "cudnn", "hip", "pynvml", "rocm"} == set()


def test_the_path_of_miopens_plug_in_is_absolute_even_if_its_variable_is_not(monkeypatch):
    """A relative one would count as a part of the build."""
    plugin = Path("plugins/libMIOpenCKGroupedConv_gfx942.so")
    plugin.parent.mkdir()
    plugin.touch()
    monkeypatch.setenv("MIOPEN_CK_LIB_PATH", "plugins")
    assert installation.ck_plugin(Path("/no-rocm/lib/libMIOpen.so.1"), "gfx942") == Path.cwd() / plugin

"""Whether a published folder's compiled kernels are sound, and whether this machine's MIOpen may load them."""

from collections.abc import Iterator, Mapping
from typing import Any

from tunery.consumers import PublishedFolder
from tunery.consumers.draft import KERNELS_OPTION
from tunery.errors import InputError, Refused
from tunery.formats.miopen import kernel_db
from tunery.providers import ProviderInfo
from tunery.providers.info import build_facts


def held_kernels(report: Mapping[str, Any]) -> Mapping[str, Any]:
    """What a folder's report says of the file that Tunery has put kernels in. Empty if there is no such file."""
    kernels: Mapping[str, Any] = report.get("kernels", {})
    return kernels if "file" in kernels else {}


def read_own_kernels(folder: PublishedFolder) -> None:
    """Load each kernel that was laid over the base's, as MIOpen would. Raises InputError if that fails."""
    held = held_kernels(folder.report)
    if not held:
        return
    path = folder.path / held["file"]
    loaded = sum(1 for _ in kernel_db.read_kernels(path, kernel_db.newest_keys(path, held["own"])))
    if loaded != held["own"]:
        raise InputError(f"{path.name} has {loaded} kernels, and the manifest says {held['own']}")


def _changed_facts(folder: PublishedFolder, installed: ProviderInfo) -> list[str]:
    """The device's name does not count, since the user may have given the files another."""
    changed = build_facts(folder.facts).items() ^ installed.build_facts.items()
    return sorted({name for name, _ in changed} - {"db_name"})


def refuse_foreign_kernels(folder: PublishedFolder, installed: ProviderInfo) -> None:
    """For a MIOpen that would read the folder's kernels. It would run them even if they are not its own."""
    held = held_kernels(folder.report)
    if not held:
        return
    if held["synthetic"] and not installed.device.synthetic:
        raise Refused(f"the kernels in {held['file']} come from a stand-in device, and must never be loaded on a GPU")
    if changed := _changed_facts(folder, installed):
        raise Refused(
            f"the kernels in {held['file']} are for another build of MIOpen than this one (it differs in "
            f"{', '.join(changed)}). If the application bundles its own, give --option from_python=PYTHON. "
            f"Otherwise tune with this build, or publish with --consumer-option {KERNELS_OPTION}=no"
        )


def unchecked_kernel_warnings(folder: PublishedFolder) -> Iterator[str]:
    """For a machine whose MIOpen was not asked, so that nothing could be refused."""
    held = held_kernels(folder.report)
    if not held:
        return
    if held["synthetic"]:
        yield f"the kernels in {held['file']} come from a stand-in device, and must never be loaded on a GPU"
    else:
        yield f"the kernels in {held['file']} are only for the build of MIOpen that was measured, which is not checked"

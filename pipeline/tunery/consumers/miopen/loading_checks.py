"""Whether the MIOpen on this machine will find a folder's databases. It ignores any file whose name is not right."""

from collections.abc import Iterator

from tunery.consumers import PublishedFolder
from tunery.consumers.miopen.variables import is_user_db
from tunery.formats.miopen.databases import described_device
from tunery.formats.miopen.names import MiopenTarget, base_in
from tunery.formats.miopen.system_folder import TAKES_NEAREST
from tunery.providers import ProviderInfo


def _installed_db_name(installed: ProviderInfo) -> str:
    return installed.facts.get("db_name", installed.device.db_name)


def _installed_target(folder: PublishedFolder, installed: ProviderInfo) -> MiopenTarget:
    return MiopenTarget(user=is_user_db(folder)).completed(installed.facts)


def _takes_nearest(folder: PublishedFolder, installed: ProviderInfo) -> bool:
    """Whether this MIOpen reads the folder's files although they are for another CU count."""
    base = base_in(folder.report["db_name"])
    if base is None or base.arch != installed.device.arch:
        return False
    return TAKES_NEAREST in installed.facts and not is_user_db(folder)


def is_for_another_device(folder: PublishedFolder, installed: ProviderInfo) -> bool:
    return bool(folder.report["db_name"] != _installed_db_name(installed))


def device_warning(folder: PublishedFolder, installed: ProviderInfo) -> str:
    """For a folder that is for another device."""
    ours = described_device(folder.report["db_name"])
    theirs = described_device(_installed_db_name(installed))
    effect = "MIOpen's records may not suit it" if _takes_nearest(folder, installed) else "MIOpen looks for other files"
    return f"the release is for {ours} and this GPU is {theirs}, so {effect}"


def unread_file_warnings(folder: PublishedFolder, installed: ProviderInfo) -> Iterator[str]:
    """Files can be in the form of another version of MIOpen, or named for another build."""
    if is_user_db(folder) and not installed.facts.get("rocm"):
        return  # the names of its user databases are not known
    target = _installed_target(folder, installed)
    db_name = folder.report["db_name"]
    find_db = target.find_db(db_name)
    perf_db = target.perf_db(db_name)
    unread = [name for name in folder.report["files"] if name not in (find_db, perf_db, target.batchnorm_db(db_name))]
    if unread:
        yield f"this build of MIOpen reads {find_db} and {perf_db}, and not {', '.join(unread)}"


def base_warnings(folder: PublishedFolder) -> Iterator[str]:
    if is_user_db(folder) or folder.report["base"]:
        return
    if folder.is_measured and folder.options["use_base"]:
        return  # the workers had no installed databases, so there is nothing to hide
    yield "the release has no base and hides MIOpen's installed databases from every other shape"


def finds_find_db(folder: PublishedFolder, installed: ProviderInfo) -> bool:
    """True also if this MIOpen has not said enough about itself to tell."""
    if not installed.facts.get("rocm"):
        return True
    db_name = folder.report["db_name"] if _takes_nearest(folder, installed) else _installed_db_name(installed)
    return _installed_target(folder, installed).find_db(db_name) in folder.report["files"]

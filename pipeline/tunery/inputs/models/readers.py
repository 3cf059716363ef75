"""Recognising the files of models. PyTorch and ONNX are imported only to read one."""

import re
import zipfile
from collections.abc import Iterable

from tunery.errors import InputError
from tunery.inputs.models.settings import EXPORTED_GRAPH_NAMES, Tally, import_extra
from tunery.inputs.variants import Request, VariedReader
from tunery.problems.problem import Problem
from tunery.support.diagnostics import Diagnostics
from tunery.support.files import Source

# The field `ir_version`, and then the tag of any other field of a model.
_ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_ZIP_START = b"PK\x03\x04"


def _counted(tally: Tally, request: Request) -> Iterable[tuple[Problem, int]]:
    request.untuned_flops.update(tally.untuned_flops)
    return tally.calls.items()


class OnnxReader(VariedReader):
    """Reads an ONNX model."""

    title = "an ONNX model"

    def recognises(self, file: Source, head: bytes) -> bool:
        return _ONNX_START.match(head) is not None or file.plain_name.lower().endswith(".onnx")

    def variants(self, file: Source, request: Request, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        import_extra("onnx", f"{file.name}: reading {self.title}")
        from tunery.inputs.models.onnx_files import count_onnx

        tally = Tally()
        count_onnx(file, request, tally, diagnostics)
        return _counted(tally, request)


class ExportedProgramReader(VariedReader):
    """Reads what `torch.export.save` wrote."""

    title = "a torch.export program"

    def recognises(self, file: Source, head: bytes) -> bool:
        if head.startswith(_ZIP_START) and zipfile.is_zipfile(file.path):
            with zipfile.ZipFile(file.path) as archive:
                names = archive.namelist()
            if any(name.endswith(EXPORTED_GRAPH_NAMES) for name in names):
                return True
            if any(name.endswith("/data.pkl") for name in names):
                kind = "a checkpoint or TorchScript, which does not say what the model is called with"
                raise InputError(f"{file.name}: it is {kind}; write the model with torch.export.save")
        if file.plain_name.lower().endswith(".pt2"):
            raise InputError(f"{file.name}: it holds no exported program, or is damaged or compressed")
        return False

    def variants(self, file: Source, request: Request, diagnostics: Diagnostics) -> Iterable[tuple[Problem, int]]:
        import_extra("torch", f"{file.name}: reading {self.title}")
        from tunery.inputs.models.exported import count_exported

        tally = Tally()
        count_exported(file, request, tally)
        return _counted(tally, request)

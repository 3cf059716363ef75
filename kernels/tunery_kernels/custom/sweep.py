"""One kernel over many shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any, Unpack

from tunery.errors import InputError, log
from tunery.options.tuning import TuneKeywords, TuneOptions
from tunery.problems.arguments import as_int, as_tuple
from tunery.support.sweeps import DIMENSIONS, MAX_POINTS, Sizes, parse_sizes, too_many_points
from tunery_kernels.custom.declaration import KERNEL_OPTION, TunableKernel, keywords_for, launch_shape, pickled
from tunery_kernels.custom.table import ConfigTable, Shape, TableEntry, shape_text

if TYPE_CHECKING:
    from tunery.tuning.run import Progress
    from tunery.tuning.summary import TuneSummary
    from tunery_kernels.custom.choosing import Selection

# A race may skip, or time only once, what is several times as slow as its best.
_MOST_LOSS = 1.0


@dataclass(frozen=True)
class SweepSummary:
    """What `KernelSweep.tune` returns."""

    tables: Sequence[ConfigTable]
    """One for each GPU model that took part. A dry run has none."""
    tuning: "TuneSummary"


def _product_of(sizes: Sizes) -> list[Shape]:
    values = {name: parse_sizes(text) for name, text in DIMENSIONS.checked(sizes).items()}
    count = prod(map(len, values.values()))
    if count > MAX_POINTS:
        raise too_many_points(count)
    return [dict(zip(values, point, strict=True)) for point in product(*values.values())]


def _listed(given: Sequence[Shape]) -> list[Shape]:
    """Each shape once, with its sizes in the order of the first."""
    shapes: Sequence[Any] = as_tuple(given, "sizes")
    if len(shapes) > MAX_POINTS:
        raise too_many_points(len(shapes))
    distinct: dict[tuple[int, ...], Shape] = {}
    for number, shape in enumerate(shapes, start=1):
        if not isinstance(shape, Mapping) or shape.keys() != shapes[0].keys():
            raise InputError(f"shape {number} must be a dict of sizes with the same names as the others, got {shape!r}")
        sizes = {name: as_int(shape[name], f"{name} of shape {number}") for name in shapes[0]}
        distinct[tuple(sizes.values())] = sizes
    return list(distinct.values())


@dataclass(frozen=True)
class KernelSweep:
    """Your own kernel over a list or a sweep of sizes. Tuning it gives a table with few configs."""

    declare: Callable[..., TunableKernel]
    """Takes one shape's sizes by name. Only the buffers, arguments, launch, values and checks may depend on them."""
    sizes: Sizes | Sequence[Shape]
    """A list of shapes, or each size's values, such as `{"m": "1+8+32", "n": "512..2048/64"}`, for their product."""
    kernels: Sequence[tuple[Shape, TunableKernel]] = field(init=False, repr=False)
    """Each shape with its declaration."""

    def __post_init__(self) -> None:
        """Raises InputError."""
        shapes = _product_of(self.sizes) if isinstance(self.sizes, Mapping) else _listed(self.sizes)
        if not shapes or not shapes[0]:
            raise InputError("a sweep needs sizes")
        for name in shapes[0]:
            if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
                raise InputError(f"the name of a size must be an identifier, got {name!r}")
        object.__setattr__(self, "kernels", [(shape, self._declared(shape)) for shape in shapes])
        first_shape, first = self.kernels[0]
        for shape, kernel in self.kernels:
            if (kernel.name, kernel.text, list(kernel.space)) != (first.name, first.text, list(first.space)):
                raise InputError(
                    f"{shape_text(shape)}: its kernel's name, source or parameters differ from those of "
                    f"{shape_text(first_shape)}, so they can share no config"
                )

    def _declared(self, shape: Shape) -> TunableKernel:
        try:
            kernel = self.declare(**shape)
        except InputError as error:
            raise InputError(f"{shape_text(shape)}: {error}") from None
        if not isinstance(kernel, TunableKernel):
            raise InputError(f"{shape_text(shape)}: declare must return a TunableKernel, got {kernel!r}")
        return kernel

    def tune(
        self, *, max_loss: float = 0.05, progress: "Progress | None" = None, **options: Unpack[TuneKeywords]
    ) -> SweepSummary:
        """Tune each shape, and find the fewest configs that keep all within the share `max_loss` of their winners.

        It takes the keywords of `tunery.tune`, and measures only what the store lacks.
        """
        from tunery.inputs.workload import Workload
        from tunery_kernels.custom.choosing import SweepTuning

        if isinstance(max_loss, bool) or not isinstance(max_loss, int | float) or not 0 <= max_loss <= _MOST_LOSS:
            raise InputError(f"max_loss must be a share from 0 to {_MOST_LOSS:g}, such as 0.05, got {max_loss!r}")
        kernels = {kernel.problem: kernel for _, kernel in self.kernels}
        name = self.kernels[0][1].name
        settings = TuneOptions(**keywords_for(name, {KERNEL_OPTION: pickled(kernels)}, options))
        if not settings.measure.verify:
            raise InputError("a table holds only configs that are checked, which contradicts verify=False")
        tuning = SweepTuning(Workload(name, [(problem, 1) for problem in kernels]), settings, progress, max_loss)
        summary = tuning.run()
        return SweepSummary([self._table(selection, max_loss) for selection in tuning.selections], summary)

    def _table(self, selection: "Selection", max_loss: float) -> ConfigTable:
        numbers: dict[str, int] = {}
        configs: list[dict[str, Any]] = []
        entries = []
        missing = []
        for shape, kernel in sorted(self.kernels, key=lambda pair: list(pair[0].values())):
            if kernel.problem.id not in selection.chosen:
                missing.append(shape)
                continue
            params, timing = selection.chosen[kernel.problem.id]
            point = kernel.point(params)
            if params not in numbers:
                numbers[params] = len(configs)
                configs.append(vars(point))
            grid, block, shared_bytes = launch_shape(kernel, point)
            entries.append(TableEntry(shape, numbers[params], grid, block, shared_bytes, timing.time_ms, timing.loss))
        info = selection.info
        if missing:
            log.warning(
                "The table for %s lacks %d shapes, such as %s", info.device.name, len(missing), shape_text(missing[0])
            )
        return ConfigTable(
            kernel=self.kernels[0][1].name,
            device=info.device.name,
            arch=info.device.arch,
            build=info.build,
            synthetic=info.device.synthetic,
            max_loss=max_loss,
            is_fewest=selection.is_fewest,
            configs=configs,
            entries=entries,
            missing=missing,
        )

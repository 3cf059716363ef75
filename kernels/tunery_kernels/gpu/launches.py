"""Launches of our own kernels, which a graph can hold as nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunery_kernels.gpu.driver import Arguments, Driver, Extent


@dataclass(frozen=True, eq=False)
class KernelLaunch:
    driver: "Driver"
    function: Any
    grid: "Extent"
    block: "Extent"
    arguments: "Arguments"
    shared_bytes: int

    def __call__(self) -> None:
        self.driver.launch(self)


class InTurn(tuple[KernelLaunch, ...]):
    """Several kernels that make one launch of a candidate."""

    def __call__(self) -> None:
        for launch in self:
            launch()


class KernelGraph:
    """A chain of kernel nodes. Other parameter sets are put into the same nodes, which is cheaper than a new graph."""

    def __init__(self, driver: "Driver", launches: Sequence[KernelLaunch]) -> None:
        self._driver, self._launches = driver, list(launches)
        self._executable, self.nodes = driver.new_graph(launches)

    def update(self, launches: Sequence[KernelLaunch]) -> None:
        for index, (node, launch) in enumerate(zip(self.nodes, launches, strict=True)):
            if self._launches[index] is not launch:
                self._driver.set_node(self._executable, node, launch)
                self._launches[index] = launch

    def __call__(self) -> None:
        self._driver.launch_graph(self._executable)

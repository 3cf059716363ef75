"""Running several launches of our own kernels as one: in turn, or as the nodes of a graph."""

from collections.abc import Sequence

from tunery_kernels.gpu.driver import Driver, KernelLaunch

__all__ = ["InTurn", "KernelGraph", "KernelLaunch"]


class InTurn(tuple[KernelLaunch, ...]):
    """Several kernels that make one launch of a candidate."""

    def __call__(self) -> None:
        for launch in self:
            launch()


class KernelGraph:
    """A HIP or CUDA graph that runs kernels one after another. Calling it queues them all."""

    def __init__(self, driver: Driver, launches: Sequence[KernelLaunch]) -> None:
        self._driver = driver
        self._launches = list(launches)
        self._executable, self.nodes = driver.new_graph(launches)

    def update(self, launches: Sequence[KernelLaunch]) -> None:
        """Put other launches into the same nodes, which is cheaper than making a new graph."""
        for index, (node, launch) in enumerate(zip(self.nodes, launches, strict=True)):
            if self._launches[index] is not launch:
                self._driver.set_node(self._executable, node, launch)
                self._launches[index] = launch

    def __call__(self) -> None:
        self._driver.launch_graph(self._executable)

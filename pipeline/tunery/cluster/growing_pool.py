"""A machine's first GPU, which can work at once, together with its others, which join when Ray has started."""

from tunery.cluster.workers import LocalPool, LocalWorker, Pool, Worker


class GrowingPool(Pool):
    """One thread may use it while another starts Ray, and then sets `others`. Each part is closed by its maker."""

    def __init__(self, first: LocalPool) -> None:
        self._first = first
        self.others: Pool | None = None

    def arrivals(self) -> list[Worker]:
        arrived = self._first.arrivals()
        if self.others is not None:
            arrived += self.others.arrivals()
        return arrived

    @property
    def expecting(self) -> bool:
        return self.others is None or self.others.expecting

    @property
    def discovering(self) -> bool:
        return self.others is None or self.others.discovering

    def discard(self, worker: Worker) -> None:
        if isinstance(worker, LocalWorker):
            self._first.discard(worker)
        elif self.others is not None:
            self.others.discard(worker)

    def close(self) -> None:
        """It has nothing of its own to stop."""

"""Finding a run's devices, and starting Ray where it is needed."""

import time
from contextlib import ExitStack, closing

from tunery.cluster.growing_pool import GrowingPool
from tunery.cluster.ray_session import ray_session
from tunery.cluster.workers import LocalPool, Pool, Wanted, Worker
from tunery.errors import Unavailable, log
from tunery.options.tuning import TuneOptions
from tunery.providers.info import ProviderInfo

_POLL_S = 0.05


class Devices:
    """The pool of one run.

    A run on one machine is planned without Ray, which is slow to start and may turn out not to be needed. The first GPU
    then stays with the driver and works at once, and Ray starts only for the others.
    """

    def __init__(self, wanted: Wanted, options: TuneOptions, cleanup: ExitStack) -> None:
        """Waits for the first worker. `cleanup` is given all that must be stopped."""
        self._wanted = wanted
        self._options = options
        self._cleanup = cleanup
        self.uses_ray = False
        self._local: LocalPool | None = None
        self.pool: Pool
        if options.address in (None, "local"):
            self.pool = self._local = self._open_local_pool()
        else:
            self.pool = self._open_ray_pool()
        self.ready = self._wait_for_workers()
        """The workers that have arrived from the pool already."""
        vendors = {info.device.vendor for worker in self.ready for info in worker.profiles.values()}
        self.are_gpus = "cpu" not in vendors
        """Other work on this machine's cores then disturbs no timings."""
        self._first_vendor = min(vendors)
        if options.dry_run and options.use_ray and self._local is not None and self._local.gpu_count > 1:
            self._local.share_cores(self._local.gpu_count)  # as in the run whose time is estimated

    def prepare_to_measure(self, *, has_work: bool) -> None:
        """Make `pool` the one that measures. `start_other_gpus` must follow."""
        local = self._local
        if local is None or not self._options.use_ray:
            return
        if self.are_gpus and self._options.address is None:
            # Even without work: the plan has seen only the first GPU, and another may be of another model.
            if local.gpu_count > 1:
                local.share_cores(local.gpu_count)
                self.pool = GrowingPool(local)
        elif has_work or local.gpu_count > 1:
            local.close()
            self.pool = self._open_ray_pool(local.gpu_count)
            self.ready = []

    def count_for(self, info: ProviderInfo) -> int:
        """How many devices would share a provider's jobs. A machine's other GPUs are taken to be like its first."""
        if self._local is not None:
            return info.device_count if self._options.use_ray and info.device.vendor != "cpu" else 1
        return sum(info.target in worker.targets for worker in self.ready)

    @property
    def has_other_gpus(self) -> bool:
        return isinstance(self.pool, GrowingPool)

    def start_other_gpus(self) -> None:
        """Start Ray for the GPUs after the first, if there are any. Another thread may be using `pool` meanwhile."""
        if isinstance(self.pool, GrowingPool) and self._local is not None:
            self.pool.others = self._open_ray_pool(self._local.gpu_count - 1, after_first_of=self._first_vendor)

    def _open_local_pool(self) -> LocalPool:
        pool = LocalPool(self._wanted, self._options.measure)
        self._cleanup.enter_context(closing(pool))
        if self._wanted.automatic and self._wanted.gpu and pool.gpu_count == 0:
            log.info("No GPU found, so the cpu provider is used (`tunery doctor` says why)")
        return pool

    def _open_ray_pool(self, gpus: int = 0, after_first_of: str | None = None) -> Pool:
        """Join the cluster at the options' address, or start one here. The arguments are those of `ray_session`."""
        options = self._options
        self._cleanup.enter_context(ray_session(options.address, gpus, after_first_of))
        self.uses_ray = True
        from tunery.cluster.ray_pool import RayPool  # only now: Ray reads its settings on import

        other_workers = 0 if after_first_of is None else 1
        pool = RayPool(self._wanted, options.measure, options.node_timeout_s, other_workers=other_workers)
        return self._cleanup.enter_context(closing(pool))

    def _wait_for_workers(self) -> list[Worker]:
        """A run can begin with its first worker. A dry run waits for all that are starting, to show all the work."""
        pool = self.pool
        options = self._options
        ready = pool.arrivals()
        if pool.is_empty:
            log.warning("The cluster has no device for these providers; waiting %.0f s for one", options.patience)
        give_up_at = time.monotonic() + options.patience
        while True:
            awaits_start = pool.expecting and (options.dry_run or not ready)
            awaits_node = pool.is_empty and time.monotonic() < give_up_at
            if not (awaits_start or awaits_node):
                break
            time.sleep(_POLL_S)
            ready += pool.arrivals()
        if not ready:
            raise Unavailable(f"the cluster at {options.address} has no usable worker")
        return ready

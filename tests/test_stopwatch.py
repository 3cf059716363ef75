"""Timing behind a hold, on a simulated stream whose host is slower than its kernels."""

import struct
from types import SimpleNamespace

import pytest

from tunery.runtime import Repeated
from tunery_kernels.gpu import stopwatch

CLOCK_HZ = 1e9


class Stream:
    """Stands in for the driver, for its own kernels and for the host's clock."""

    hold_clock_hz = CLOCK_HZ

    def __init__(self):
        self.driver = self
        self.host_s = 0.0
        self.device_s = 0.0

    def perf_counter(self):
        return self.host_s

    def kernel(self, runs_s, call_s):
        def launch():
            self.host_s += call_s
            self.device_s = max(self.device_s, self.host_s) + runs_s

        return launch

    def function(self, name):
        return name

    def launcher(self, function, grid, block, packed):
        ticks, _ = struct.unpack("2q", packed)
        return self.kernel(ticks / CLOCK_HZ, call_s=0)

    def new_event(self):
        return SimpleNamespace(at_s=0.0)

    def record(self, event):
        event.at_s = max(self.device_s, self.host_s)

    def has_happened(self, event):
        return event.at_s <= self.host_s

    def elapsed_ms(self, start, stop):
        self.host_s = max(self.host_s, stop.at_s)
        return 1e3 * (stop.at_s - start.at_s)


@pytest.fixture
def stream(monkeypatch):
    stream = Stream()
    monkeypatch.setattr(stopwatch, "time", stream)
    return stream


@pytest.mark.parametrize("guess", [0, 1, 50])
def test_samples_in_turn_see_none_of_the_hosts_time_however_wrong_the_expected_times_are(stream, guess):
    times_ms = [0.01, 0.3, 0.02, 0.005, 2.0, 0.04]
    samples = [Repeated(stream.kernel(ms / 1e3, call_s=8e-5), 8, expected_ms=guess * ms) for ms in times_ms]
    assert stopwatch.Stopwatch(stream).times_ms(samples) == pytest.approx(times_ms)


def test_the_host_queues_one_sample_while_the_device_runs_another(stream):
    watch = stopwatch.Stopwatch(stream)
    samples = [Repeated(stream.kernel(3e-5, call_s=3e-5), 8, expected_ms=0.03) for _ in range(20)]
    watch.times_ms(samples)
    together_s = stream.host_s
    for sample in samples:
        watch.time_ms(sample.launch, sample.repeats)
    assert together_s < (stream.host_s - together_s) / 2


def test_a_first_launch_says_how_much_of_it_may_be_the_hosts(stream):
    watch = stopwatch.Stopwatch(stream)
    assert watch.time_once(stream.kernel(1e-5, call_s=5e-5)) == pytest.approx((0.01, 0))
    assert watch.time_once(stream.kernel(1e-5, call_s=0.5)) == pytest.approx((500, 500), rel=1e-3)

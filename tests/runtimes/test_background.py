"""What a second thread must not disturb: another comparison, NumPy's threads, and a user's own layer."""

import os
import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import inspector
from inspector.comparison import whole
from inspector.workers import onnxruntime_process
from inspector.workers.background import background, half_the_cores_for_blas

NET = """input: "x" input_shape { dim: [1, 8] }
layer { name: "a" type: "Buffered" bottom: "x" top: "a" }
layer { name: "b" type: "Buffered" bottom: "a" top: "b" }
layer { name: "y" type: "Eltwise" bottom: "a" bottom: "b" top: "y" }"""


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_gets_its_threads_back_after_blocks_that_overlap(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), half_the_cores_for_blas(), half_the_cores_for_blas()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert blas_threads() <= {1}
        assert blas_threads() == before


def test_two_blocks_share_no_process_that_one_of_them_may_kill():
    with background() as first, background() as second:
        assert first(onnxruntime_process).result() is not second(onnxruntime_process).result()
    with background() as submit:
        assert submit(threading.current_thread).result() is not threading.current_thread()


@pytest.fixture
def buffered_net(tmp_path):
    buffer = np.empty((1, 8), np.float32)

    def forward(bottoms, blobs, fields):
        np.multiply(bottoms[0], 2, out=buffer)
        time.sleep(0.01)
        return [buffer]

    (tmp_path / "net.prototxt").write_text(NET)
    inspector.declare_layer("Buffered", forward=forward)
    yield inspector.load(tmp_path / "net.prototxt", weights=False)
    inspector.forget_layer("Buffered")


def test_a_declared_layer_may_keep_a_buffer(buffered_net, monkeypatch):
    x = np.arange(8, dtype=np.float32)[None]
    np.testing.assert_array_equal(inspector.run(buffered_net, x)["y"], 6 * x)
    monkeypatch.setattr(whole, "_BACKGROUND_BYTES", 0)
    inspector.compare(buffered_net, buffered_net).assert_ok()

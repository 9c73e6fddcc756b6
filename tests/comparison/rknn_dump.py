"""Run by the Python of Rockchip's toolkit: its accuracy analysis of each MODEL:PRECISION, in the current folder.

It calibrates on the files that calibration.txt lists, analyses x.npy, and writes to the folder MODEL-PRECISION.
"""

import sys

from rknn.api import RKNN

for job in sys.argv[1:]:
    model, precision = job.split(":")
    toolkit = RKNN(verbose=False)
    toolkit.config(target_platform="rk3588")
    assert toolkit.load_onnx(f"{model}.onnx") == 0
    assert toolkit.build(do_quantization=precision == "int8", dataset="calibration.txt") == 0
    assert toolkit.accuracy_analysis(inputs=["x.npy"], output_dir=f"{model}-{precision}") == 0
    toolkit.release()

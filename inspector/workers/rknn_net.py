"""Rockchip's toolkit and its simulator, in their own process."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rknn.api import RKNN


def about() -> Any:
    return {"version": version("rknn-toolkit2")}


class RknnNet:
    def __init__(self, model: str, folder: str) -> None:
        """The toolkit leaves files in the current folder, so it works in `folder`."""
        home = Path.cwd()
        os.chdir(folder)
        try:
            self.toolkit = toolkit = RKNN()
            toolkit.config(target_platform="rk3588")
            if toolkit.load_onnx(str(home / model)) or toolkit.build(do_quantization=False) or toolkit.init_runtime():
                raise ValueError("the toolkit cannot build it")
        finally:
            os.chdir(home)

    def outputs(self, inputs: Any) -> Any:
        """Inputs and outputs go by position."""
        if (results := self.toolkit.inference(inputs=inputs, data_format=["nchw"] * len(inputs))) is None:
            raise ValueError("the simulator gives no outputs")
        return results


load = RknnNet

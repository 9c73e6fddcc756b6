"""Pictures of more than 8 bits give their values, scaled to 0 to 255, or a message that says why not."""

import numpy as np
import pytest
from PIL import Image

import inspector
from tests.comparison.models import model, node

LEVELS = np.arange(64).reshape(8, 8)


def read(path, channels=1):
    return inspector.read_inputs(model([node("Relu", "x", "y")], {"x": (1, channels, "h", "w")}), path)[0]["x"][0]


@pytest.mark.parametrize("step", [1, 1040])
@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.pgm", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_16_bit_grey_keeps_every_level(name, dtype, step, tmp_path):
    Image.fromarray((LEVELS * step).astype(dtype)).save(tmp_path / name)
    grey = LEVELS * step / 257
    np.testing.assert_allclose(read(tmp_path / name), [grey], rtol=1e-6)
    np.testing.assert_allclose(read(tmp_path / name, 4), [grey, grey, grey, np.full((8, 8), 255)], rtol=1e-6)


def test_a_pgm_is_scaled_by_its_own_maximum(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 8 8 4095\n" + (LEVELS * 65).astype(">u2").tobytes())
    np.testing.assert_allclose(read(tmp_path / "a.pgm"), [LEVELS * 255 / 63], atol=0.01)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_16_bit_colour_is_read_unless_it_would_be_black(name, tmp_path):
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite(tmp_path / name, np.dstack([LEVELS * 1028] * 3).astype(np.uint16))
    np.testing.assert_allclose(read(tmp_path / name, 3), [LEVELS * 4] * 3)
    cv2.imwrite(tmp_path / name, np.dstack([LEVELS] * 3).astype(np.uint16))
    with pytest.raises(inspector.InputError, match=f"{name}.*16-bit colour"):
        read(tmp_path / name, 3)


@pytest.mark.parametrize(("dtype", "kind"), [(np.int32, "32-bit integers"), (np.float32, "floats")])
def test_pixels_with_no_known_range_are_refused(dtype, kind, tmp_path):
    Image.fromarray(LEVELS.astype(dtype)).save(tmp_path / "a.tif")
    with pytest.raises(inspector.InputError, match=rf"a\.tif.*{kind}.*\.npy"):
        read(tmp_path / "a.tif")

"""Caffe's layers that move elements, and its constants."""

from inspector.oplab.catalog.entry import CUBE, IMAGE, caffe

TABLE = [
    caffe(
        "Reshape",
        {"x": CUBE, "shape": [[0, -1], [-1], [0, 0, 2, 2], [4, 0, -1]]},
        {
            "x": CUBE,
            "shape, axis, num_axes": [
                ([2, 2], 2, None),
                ([1], 1, 0),
                ([-1], 0, 2),
                ([1, 1], -1, None),
                ([0, 1], -2, 1),
            ],
        },
    ),
    caffe("Flatten", {"x": [IMAGE, (2, 1, 3, 2, 1, 2)], "axis": [None, 0, -2], "end_axis": [None, -2]}),
    caffe("Split", {"x": IMAGE, "y": [2, 1, 3]}),
    caffe("Silence", {"x": [IMAGE, [IMAGE, CUBE]]}),
    caffe("HDF5Output", {"x": [[CUBE, CUBE]]}),
    caffe(
        "Concat",
        {"x": [[IMAGE, (1, 2, 5, 6)], [IMAGE]]},
        {"x": [[CUBE] * 3], "axis, concat_dim": [(0, None), (-1, None), (None, 2)], "constant": [None, "x_1"]},
    ),
    caffe(
        "Slice",
        {"x": (2, 6, 4), "y, slice_point": [(2, None), (2, [1]), (3, [1, 3]), (1, None)], "axis": [None, -1]},
        {"x": (2, 6, 4), "y": 2, "slice_dim": [0, 2]},
    ),
    caffe(
        "Crop",
        {
            "x": (2, 4, 5, 6),
            "like": (1, 2, 3, 3),
            "axis, offset": [(None, [1]), (None, None), (1, [2, 0, 3]), (-1, [2]), (0, [1])],
        },
    ),
    caffe("Tile", {"x": CUBE, "tiles": [2, 1], "axis": [None, 0, -1]}),
    caffe("Permute", {"x": (2, 3, 4, 5), "order": [[0, 2, 3, 1], [1], [3, 0], [0, 1, 2, 3], None]}),
    caffe("Transpose", {"x, dim": [(IMAGE, [0, 2, 3, 1]), ((2, 3), [1, 0]), (CUBE, [2, 0, 1])]}),
    caffe("Reverse", {"x": CUBE, "axis": [None, 1, 2]}),
    caffe("CropCenter", {"x": IMAGE, "crop_size": [[0, 0, 2, 1], [0, 1, 0, 0], [0, 0, 0, 0]]}),
    caffe("ShuffleChannel ChannelShuffle", {"x": (2, 6, 2, 3), "group": [2, 3, None, 6]}),
    caffe("BatchReindex", {"x": [(3, 2, 2), (3,)], "indices": [[2, 0, 0, 1], [1]], "constant": [None, "indices", "x"]}),
    caffe(
        "Filter",
        {
            "x, y": [((4, 3), 1), ([(4, 3), (4, 2, 2)], 2)],
            "selector": [[1, 0, 0, 2], [1, 1, 1, 1], [[0], [-1], [1], [0]]],
        },
    ),
    caffe("Parameter", {"shape": [[2, 3], [4]]}, {"batch": 2, "m": 3, "n": 4, "dialect": "ppl"}),
    caffe(
        "DummyData",
        {"shape": [[{"dim": [2, 3]}]], "data_filler": [[{"type": "constant", "value": 1.5}], None], "y": [1, 2]},
        {"num": [[1]], "channels": [[2]], "height": [[3]], "width": [[4]]},
    ),
]

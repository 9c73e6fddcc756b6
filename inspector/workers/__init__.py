"""Native runtimes, each in a process of its own: they may abort, and some need another Python.

`process`, `background` and `hosts` are our side. The other modules run in the child: `serving`, and one for each
library. They import nothing of this package, and `serving` and `caffe_net` keep to Python 3.6, which is the newest that
Caffe 1.0 is built for.
"""

from inspector.workers.process import Process, RemoteNet, onnxruntime_process, process_for

__all__ = ["Process", "RemoteNet", "onnxruntime_process", "process_for"]

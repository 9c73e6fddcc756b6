"""Pictures of a model: its layout, the scene that the canvas and matplotlib both paint, plots and HTML pages."""

from inspector.drawing.colouring import Colouring, Mark, by_error, by_mapping, by_status
from inspector.drawing.export import save_drawing
from inspector.drawing.scene import Scene, build_scene

__all__ = ["Colouring", "Mark", "Scene", "build_scene", "by_error", "by_mapping", "by_status", "save_drawing"]

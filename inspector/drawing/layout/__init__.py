"""Where boxes and edges go. The layout knows sizes and edges by number, and never sees a name.

Boxes stand in rows. An edge that passes a row has a lane of its own in it, and edges bend only in the gaps between
rows, so no edge can cross a box. Graphviz orders and spaces the rows, a bounded segment at a time.
"""

from inspector.drawing.layout.ranking import Edge, far_edges, rank
from inspector.drawing.layout.routing import ARROW, GraphLayout, lay_out

__all__ = ["ARROW", "Edge", "GraphLayout", "far_edges", "lay_out", "rank"]

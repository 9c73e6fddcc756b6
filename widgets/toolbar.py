"""The controls above the graph, as HTML."""

from collections.abc import Mapping, Sequence

from inspector.base.text import escape
from inspector.drawing.export import KINDS
from inspector.drawing.markup import button, link, menu


def blocks_menu(depths: Mapping[str, int], folded: frozenset[str]) -> str:
    """`depths` has the depth of every block."""
    if not depths:
        return ""
    deepest = max(depths.values()) + 1
    options = {str(depth): f"open {depth} deep" for depth in range(deepest + 1)}
    options |= {"0": "all folded", str(deepest): "all open"}
    depth = min((depths[name] for name in folded), default=deepest)
    if len(folded) != sum(other >= depth for other in depths.values()):
        return menu("Blocks", "depth", {"": "some folded", **options})
    return menu("Blocks", "depth", options, str(depth))


def activations_button(is_pressed: bool) -> str:
    return button("Activations", "activations", int(not is_pressed), "Run the model, and see its tensors", is_pressed)


def export_menu() -> str:
    return menu("Export", "export", {"": "Export…", **{kind: kind.upper() for kind in KINDS}}, shows_label=False)


def trail(titles: Sequence[str]) -> str:
    """Breadcrumbs for the subgraphs that were entered. The last title is that of the graph being shown."""
    if len(titles) < 2:
        return ""
    steps = [link(title, "leave", depth) for depth, title in enumerate(titles[:-1])]
    return f'<span class="gi-trail">{" › ".join([*steps, f"<b>{escape(titles[-1])}</b>"])}</span>'

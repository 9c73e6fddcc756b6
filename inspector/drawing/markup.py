"""Pieces of HTML for panels and pages. Text is escaped here; arguments that are already HTML say so."""

import base64
import html
from collections.abc import Iterable

from inspector.base.text import escape
from inspector.drawing.colouring import Mark


def action(name: str, value: object = "") -> str:
    """The attributes that make a click on an element, or a change of it, call the view's action of this name."""
    return f'data-action="{html.escape(name)}" data-value="{html.escape(str(value))}"'


def options_html(options: Iterable[tuple[str, str]], chosen: str) -> str:
    """The items of a drop-down list, from (value, text) pairs."""
    return "".join(
        f'<option value="{html.escape(value)}"{" selected" * (value == chosen)}>{html.escape(text)}</option>'
        for value, text in options
    )


def link(text: object, name: str, value: object = "") -> str:
    return f'<button class="gi-link" {action(name, value)}>{escape(text)}</button>'


def button(text: str, name: str, value: object = "") -> str:
    return f'<button class="gi-button" {action(name, value)}>{escape(text)}</button>'


def badge(mark: Mark, text: str = "") -> str:
    """A mark's glyph and label, or other text, on its colour."""
    style = html.escape(f"background:{mark.colour};color:{mark.ink}")
    return f'<span class="gi-badge" style="{style}">{escape(f"{mark.glyph} {text or mark.label}".strip())}</span>'


def muted(text: object) -> str:
    return f'<span class="gi-muted">{escape(text)}</span>'


def note(text: object, is_error: bool = False) -> str:
    return f'<div class="{"gi-error" if is_error else "gi-note"}">{escape(text)}</div>'


def table(rows: Iterable[tuple[str, str]]) -> str:
    """Labelled values: each label is text, and each value is HTML."""
    body = "".join(f"<tr><th>{escape(label)}</th><td>{value}</td></tr>" for label, value in rows)
    return f'<table class="gi-facts">{body}</table>' if body else ""


def section(title: str, body: str, is_open: bool = True) -> str:
    """HTML under a heading that folds it away. With no body there is no section."""
    if not body:
        return ""
    return f'<details class="gi-section"{" open" * is_open}><summary>{escape(title)}</summary>{body}</details>'


def code(text: str) -> str:
    return f'<pre class="gi-code">{escape(text)}</pre>'


def png(image: bytes, alt: str) -> str:
    return f'<img alt="{html.escape(alt)}" src="data:image/png;base64,{base64.b64encode(image).decode()}">'

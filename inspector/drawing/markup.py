"""Pieces of HTML for panels and pages. Text is escaped here; arguments that are already HTML say so."""

import html
from collections.abc import Iterable, Mapping
from typing import Any

from inspector.base.text import escape, for_notebook
from inspector.drawing.colouring import Mark


def action(name: str, value: object = "") -> str:
    """The attributes that make a click on an element, or a change of it, call the view's action of this name."""
    return f'data-action="{html.escape(name)}" data-value="{html.escape(str(value))}"'


def options_html(options: Mapping[Any, str], chosen: object) -> str:
    """The items of a drop-down list, from their values and texts."""
    return "".join(
        f'<option value="{html.escape(str(value))}"{" selected" * (value == chosen)}>{html.escape(text)}</option>'
        for value, text in options.items()
    )


def menu(label: str, name: str, options: Mapping[Any, str], chosen: object = "", shows_label: bool = True) -> str:
    select = f'<select aria-label="{html.escape(label)}" {action(name)}>{options_html(options, chosen)}</select>'
    return f"<label>{muted(label)} {select}</label>" if shows_label else select


def link(text: object, name: str, value: object = "") -> str:
    return f'<button class="gi-link" {action(name, value)}>{escape(text)}</button>'


def button(text: str, name: str, value: object = "", tip: str = "", is_pressed: bool | None = None) -> str:
    return f'<button class="gi-button" {action(name, value)}{states(tip, is_pressed)}>{escape(text)}</button>'


def badge_button(mark: Mark, text: str, name: str, value: object, tip: str = "", is_pressed: bool | None = None) -> str:
    return f'<button class="gi-link" {action(name, value)}{states(tip, is_pressed)}>{badge(mark, text)}</button>'


def states(tip: str = "", is_pressed: bool | None = None) -> str:
    """The attributes of a tooltip and of a button that stays down, each with a space before it."""
    pressed = "" if is_pressed is None else f' aria-pressed="{str(is_pressed).lower()}"'
    return pressed + (tip and f' title="{html.escape(tip)}"')


def badge(mark: Mark, text: str = "") -> str:
    """A mark's glyph and label, or other text, on its colour."""
    style = html.escape(f"background:{mark.colour};color:{mark.ink}")
    return f'<span class="gi-badge" style="{style}">{escape(f"{mark.glyph} {text or mark.label}".strip())}</span>'


def muted(text: object) -> str:
    return f'<span class="gi-muted">{escape(text)}</span>'


def note(text: object, is_error: bool = False) -> str:
    return f'<div class="{"gi-error" if is_error else "gi-note"}">{escape(for_notebook(str(text)))}</div>'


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

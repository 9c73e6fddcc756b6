"""Saving the model of a view: the verified conversion, or the model as it has been edited."""

import html
import io
import tempfile
import zipfile
from pathlib import Path

import inspector
from inspector.base.errors import InputError
from inspector.base.files import PathLike, as_path, check_replaceable, file_name, files_in, numbered
from inspector.drawing import markup
from inspector.graph import FORMATS
from widgets.markup import Markup
from widgets.session import ViewState


def save_model(session: ViewState, path: PathLike, is_converted: bool | None = None) -> str:
    """Write the conversion or the model; by default, the first whose format the name ends in. Says what was done."""
    conversion, suffix = session.conversion, as_path(path).suffix.lower()
    if is_converted is None:
        is_converted = conversion is not None and suffix in FORMATS[conversion.target.format].suffixes
        if not is_converted and suffix not in FORMATS[session.graph.format].suffixes:
            names = [target.name for target in inspector.targets() if suffix in FORMATS[target.format].suffixes]
            way_out = f" Choose a target first, as with view.convert({names[0]!r})." if names else ""
            raise InputError(f"{path}: the model is in {FORMATS[session.graph.format].title} format.{way_out}")
    check_replaceable(as_path(path), files_in(session.given_inputs))
    if conversion and is_converted:
        return conversion.save(path)
    inspector.save(session.graph, path)
    return ""


class SaveBar(Markup):
    """It takes no room until it is opened."""

    def __init__(self, session: ViewState) -> None:
        self._session = session
        self._is_converted, self._path = False, ""
        self._asked_about: Path | None = None
        actions = {
            "subject": lambda subject: self._open(subject == "conversion"),
            "path": self._name,
            "save": lambda _: self._save(),
            "replace": lambda _: self._save(replaces=self._asked_about),
            "download": lambda _: self._download(),
            "hide": lambda _: self.hide(),
        }
        super().__init__(activity=session.activity, actions=actions)

    def toggle(self) -> None:
        if self.html:
            self.hide()
        else:
            self._open(self._session.conversion is not None and self._session.conversion.ok)

    def hide(self) -> None:
        self.html = ""

    def close(self) -> None:
        super().close()
        self.__dict__.pop("_session", None)

    def _open(self, is_converted: bool) -> None:
        conversion, graph = self._session.conversion, self._session.graph
        self._is_converted = is_converted
        format, word = graph.format, "edited"
        if conversion and is_converted:
            format, word = conversion.target.format, conversion.target.name
        stem = file_name(f"{Path(graph.name_as_read).stem}-{word}", plain=True)
        names = numbered(Path(stem + FORMATS[format].suffixes[0]))
        self._name(str(next(p for p in names if not any(map(Path.exists, [p, *FORMATS[format].companions(p)])))))
        self._show()

    def _name(self, text: str) -> None:
        self._path = text.strip()
        self.entries = {"Save as": self._path}

    def _show(self, outcome: str = "") -> None:
        conversion = self._session.conversion
        subjects = {"conversion": f"the conversion to {conversion.target.name}, verified"} if conversion else {}
        subjects["model"] = "the edited model" if self._session.edits else "the model itself"
        parts = [
            markup.menu("Save", "subject", subjects, "conversion" if self._is_converted else "model"),
            f'<input {markup.action("path")} data-enter="save" class="gi-grow" value="{html.escape(self._path)}" '
            'aria-label="Save as" spellcheck="false">',
            f'<button class="gi-button gi-primary" {markup.action("save")}>Save</button>',
            markup.button("Download", "download", tip="To the browser's machine; several files come as a zip"),
            markup.button("Close", "hide"),
        ]
        self.html = f'<div class="gi-save"><div class="gi-bar">{"".join(parts)}</div>{outcome}</div>'

    def _save(self, replaces: Path | None = None) -> None:
        with self._session.activity.running("Verifying and saving" if self._is_converted else "Saving"):
            self._show()
            if not self._path:
                raise InputError("Type a name for the file.")
            if (path := as_path(self._path).absolute()).is_file() and path != replaces:
                self._asked_about = path
                question = markup.muted(f"{path.name} is already there.") + markup.button("Replace it", "replace")
                self._show(f'<div class="gi-buttons">{question}</div>')
                return
            found = save_model(self._session, path, self._is_converted)
            self._show(markup.note(f"Saved as {path}\n{found}".strip()))

    def _download(self) -> None:
        with self._session.activity.running("Preparing the download"), tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, file_name(Path(self._path).name))
            found = save_model(self._session, path, self._is_converted)
            files = sorted(file for file in path.parent.iterdir() if not file.name.startswith("."))
            if len(files) == 1:
                name, contents = files[0].name, files[0].read_bytes()
            else:
                with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
                    for file in files:
                        archive.write(file, file.name)
                name, contents = f"{path.stem}.zip", stream.getvalue()
            self.download(name, contents)
            self._show(markup.note(f"Downloaded as {name}\n{found}".strip()))

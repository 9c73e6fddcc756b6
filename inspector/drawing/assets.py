"""The viewer's JavaScript and CSS, as the single texts that a widget or a self-contained page can hold."""

import re
from pathlib import Path

WEB = Path(__file__).parent / "web"

_IMPORT = re.compile(r'^import \{[^}]*\} from "(\.[^"]+)";\n', re.MULTILINE)


def script(entry: Path) -> str:
    """An ES module with the modules that it imports inlined before it. Their top-level names must all differ."""
    sources: dict[Path, str] = {}

    def add(path: Path) -> None:
        if path not in sources:
            source = path.read_text("utf-8")
            for imported in _IMPORT.findall(source):
                add((path.parent / imported).resolve())
            sources[path] = _IMPORT.sub("", source)

    add(entry)
    return "\n".join(sources.values())


def stylesheet(*folders: Path) -> str:
    """The viewer's styles, and those in any further folders."""
    return "\n".join(path.read_text("utf-8") for folder in (WEB, *folders) for path in sorted(folder.glob("*.css")))

"""What the Compare tab offers for download, each as a file name and its bytes."""

import io
import tempfile
import zipfile
from pathlib import Path

from inspector.base.files import file_name
from inspector.comparison import Culprit, Report

FORMS = {"html": Report.to_html, "json": Report.to_json, "csv": Report.to_csv}


def report_file(report: Report, form: str) -> tuple[str, bytes]:
    return f"{file_name(Path(report.a.title).stem, plain=True)}-report.{form}", FORMS[form](report).encode()


def culprit_file(report: Report, culprit: Culprit) -> tuple[str, bytes]:
    """A zip of the culprit as a minimal model, with its real inputs and expected outputs."""
    stream = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in report.export_culprit(scratch, culprit):
            archive.write(path, path.name)
    return f"culprit-{file_name(culprit.layer.name.replace('.', '_'), plain=True)}.zip", stream.getvalue()

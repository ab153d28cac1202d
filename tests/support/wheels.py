"""Small Python wheels, and a reading of their RECORD that shares no code with subptx."""

import base64
import csv
import hashlib
import io
import zipfile

NAME = "demo-1.0-py3-none-linux_x86_64.whl"
RECORD = "demo-1.0.dist-info/RECORD"
_METADATA = {
    "demo/__init__.py": b"",
    "demo-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
    "demo-1.0.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
}


def _row(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return [name, f"sha256={digest}", str(len(data))]


def wheel_of(files):
    """The bytes of a wheel that holds these files, by name, as executables."""
    files, record, output = _METADATA | files, io.StringIO(), io.BytesIO()
    csv.writer(record).writerows([*(_row(*item) for item in files.items()), [RECORD, "", ""]])
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in (files | {RECORD: record.getvalue().encode()}).items():
            entry = zipfile.ZipInfo(name, (2020, 1, 2, 3, 4, 6))
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return output.getvalue()


def record_is_true(path):
    with zipfile.ZipFile(path) as archive:
        rows = [_row(x, archive.read(x)) if x != RECORD else [x, "", ""] for x in archive.namelist()]
        return sorted(csv.reader(archive.read(RECORD).decode().splitlines())) == sorted(rows)

"""Conversion of Excel workbooks to CSV text."""

import csv
import datetime
import io
import warnings
import zipfile

from ...errors import MAX_GZIP_RATIO, MAX_UNPACKED_BYTES, InputError


def _format_cell(value: object) -> object:
    """Format a duration as Excel saves it, so that it is validated like a time in a CSV."""
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return value


def convert_workbook_to_csv(data: bytes) -> str:
    """Return the only visible, non-empty sheet as CSV text.

    Formulas are replaced by their stored values, and row numbers are preserved.
    """
    import openpyxl  # lazy, because the import is slow

    texts = {}
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if size > min(MAX_UNPACKED_BYTES, max(2**25, MAX_GZIP_RATIO * len(data))):
            raise InputError(
                f"workbook unpacks to {size >> 20:,} MiB, over the limit; save it as CSV"
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # warnings about unused styles and extensions
            workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some programs write incorrect dimensions
                rows = (map(_format_cell, row) for row in sheet.values)
                csv.writer(text := io.StringIO()).writerows(rows)
                if sheet.sheet_state == "visible" and text.getvalue().strip(',"\r\n '):
                    texts[sheet.title] = text.getvalue()
    except (InputError, MemoryError):
        raise
    except Exception as error:  # corrupt archives and XML raise many exception types
        raise InputError(f"invalid workbook ({error!r}); save it again as .xlsx") from None
    if len(texts) > 1:
        raise InputError(f"workbook has sheets {', '.join(texts)}; hide or delete all but one")
    return next(iter(texts.values()), "")

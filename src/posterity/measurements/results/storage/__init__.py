"""Saved fits: the model, its posterior and what encodes new rows, with no training rows and no code.

`writing.write_fits` and `reading.load_fit` are the entry points.
`docs/guide/saving-and-loading.md` describes the format.
"""

from posterity.container import FIT_FORMAT_NAME, FileFormat

FIT_FORMAT = FileFormat(FIT_FORMAT_NAME, 1, "save one with `posterity fit --save`")

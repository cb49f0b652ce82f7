"""Decorators that save most of a report's time, for tests that do not read its figures."""

from unittest import mock

# Embedding a TrueType font takes most of a PDF's time. Type 3 fonts draw the same figure.
quick_pdfs = mock.patch.dict("softtape.report.style._SAVING", {"pdf.fonttype": 3})
undrawn = mock.patch("softtape.report.page.render", lambda figure, *kinds: [b""] * len(kinds))

"""The example notebook runs in a real kernel, at a tiny size."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples/quickstart.ipynb"


def test_the_notebook_goes_from_a_frame_to_a_verdict(tiny_folder, tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags"))
    parameters.source += f"""
MODEL, SIMULATION, LIMIT = {str(tiny_folder("llama"))!r}, dict(symbols=2, dates=12), 2
PRETRAIN = dict(hidden=8, steps=2, stock_days=4)
FINETUNE = dict(steps=2, batch_size=4, validation_examples=4)"""
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    pages = "".join(data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)
    assert all(words in pages for words in ("encoder_untrained", "token 2", "Verdict:"))

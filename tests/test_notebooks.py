"""Each notebook in a real kernel, with a tiny model."""

import nbclient
import nbformat
import pytest

from tests import tiny
from tests.processes import ROOT

MODELS = {"keywords": "keyword_cnn", "language_model": "transformer_xl", "translation": "seq2seq"}


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_and_shows_progress_plots_and_players(path, tmp_path):
    notebook, hparams = nbformat.read(path, as_version=4), tiny.RECIPES[MODELS[path.stem]].hparams
    hparams = {
        name: value
        for name, value in hparams.items()
        if name not in ("words", "source", "target", "length_buckets")
    }
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameters.source += (
        f"\nSTEPS = 4\nHPARAMS |= {hparams | {'eval_steps': 2, 'optimizer': 'sgd', 'schedule': 'constant'}}"
    )
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert any("image/png" in data for data in shown)
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)
    assert any("<audio" in data.get("text/html", "") for data in shown) == (path.stem == "keywords")

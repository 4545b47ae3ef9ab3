"""Each notebook in a real kernel, with a tiny model."""

import nbclient
import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync

from tests import tiny
from tests.processes import ROOT

MODELS = {
    "keywords": "keyword_cnn",
    "language_model": "transformer_xl",
    "translation": "seq2seq",
    "whisper": "whisper",
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all, which imports JAX once."""
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(cwd=str(tmp_path_factory.mktemp("notebooks")))
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_and_shows_progress_plots_and_players(path, kernel, transcripts):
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
    if path.stem == "whisper":
        parameters.source += f"\nDATA, MODEL = {str(transcripts)!r}, {str(tiny.whisper())!r}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = nbclient.NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert any("image/png" in data for data in shown)
    assert any("application/vnd.jupyter.widget-view+json" in data for data in shown)
    assert any("<audio" in data.get("text/html", "") for data in shown) == (
        path.stem in ("keywords", "whisper")
    )

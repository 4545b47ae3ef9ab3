"""Finding the other hosts. `training/test_hosts.py` trains on several."""

from unittest import mock

import jax
import pytest

from jaxspeech import hosts


@pytest.mark.parametrize(
    ("tasks", "has_tpu", "methods"),
    [("", False, []), ("1", False, []), ("4", False, ["slurm"]), ("", True, [None])],
)
def test_jax_looks_for_hosts_only_under_slurm_or_beside_a_tpu(tasks, has_tpu, methods, monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    monkeypatch.setattr(hosts, "_has_tpu", lambda: has_tpu)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
    hosts.join_detected(60)
    assert [call.kwargs.get("cluster_detection_method") for call in initialize.call_args_list] == methods

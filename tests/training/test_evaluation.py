from jaxspeech.training.evaluation import combined


def test_a_figure_that_only_some_problems_have_is_not_averaged():
    scores = {"a": {"examples": 3, "loss": 1.0, "median_delay": 0.2}, "b": {"examples": 4, "loss": 2.0}}
    apart = {"a/examples": 3, "a/loss": 1.0, "a/median_delay": 0.2, "b/examples": 4, "b/loss": 2.0}
    assert combined(scores) == {"examples": 7, "loss": 1.5, **apart}

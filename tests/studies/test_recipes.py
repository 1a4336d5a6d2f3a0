import pytest

from mi_fast.studies.designs import STRATEGIES, STRATEGY_KEYS
from mi_fast.training.config import read_config

PAPER = {"model": "OFA-Sys/ofa-large", "lr": 1e-5, "epochs": 3, "batch_size": 64}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_recipe_has_the_papers_settings(strategy):
    assert read_config(strategy.lower(), {}).model_dump(include=set(PAPER)) == PAPER


def test_the_keys_that_a_study_takes_from_the_recipes_tell_them_apart():
    keys = [tuple(getattr(read_config(name.lower(), {}), key) for key in STRATEGY_KEYS) for name in STRATEGIES]
    assert keys == [
        ("multimodal", "task_name"),
        ("multimodal", "instruction"),
        ("text", "instruction"),
        ("mixed", "instruction"),
        ("sequential", "instruction"),
    ]

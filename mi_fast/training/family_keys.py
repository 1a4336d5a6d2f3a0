"""Holds a run's keys against its model's family, which may have no use for some, and other defaults for others."""

from mi_fast.models import families
from mi_fast.models.families import Family, family_of
from mi_fast.models.training_keys import FAMILY_KEYS
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.ranks import Ranks
from mi_fast.training.config import TrainConfig
from mi_fast.training.run_folder import RunFolder


def family_of_run(config: TrainConfig, run: RunFolder, ranks: Ranks) -> Family:
    """A resumed run's first model may be gone, and then its checkpoints tell."""
    checkpoints = ranks.first(run.checkpoints.all)
    has_same_model = ranks.first(run.stored).get("settings", {}).get("model") == config.model
    if not (checkpoints and has_same_model):
        return family_of(config.model, config.revision)
    return next(family for family in families.families() if any(family.claims(str(path)) for path in checkpoints))


def for_family(config: TrainConfig, family: Family) -> TrainConfig:
    """With the family's defaults, which do not count as set by the user."""
    trainable = family.training()
    for key in sorted(FAMILY_KEYS.difference(trainable.acts_on)):
        if getattr(config, key) != TrainConfig.model_fields[key].default and key in config.model_fields_set:
            raise UserError(f"{key} does not apply to {config.model}, which is {family.kind}; drop that key")

    given = {key: getattr(config, key) for key in config.model_fields_set}
    values = dict(config) | dict(trainable.defaults(config)) | given
    settled = TrainConfig.model_construct(config.model_fields_set, **values)
    trainable.check_keys(settled)
    return settled

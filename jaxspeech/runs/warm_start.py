"""Starting a new run from another run's weights."""

import dataclasses
import logging
import zlib

from jaxspeech import storage
from jaxspeech.data.batches import Assets
from jaxspeech.errors import UserError
from jaxspeech.parallel.sharding import ShardingHParams
from jaxspeech.runs.config import Config
from jaxspeech.runs.opened import Opened
from jaxspeech.tasks.base import Task, Variables
from jaxspeech.training.state import TrainState, check_fit, flatten
from jaxspeech.training.trainer import Trainer

log = logging.getLogger(__name__)


def inherited_assets(warm: Opened, config: Config) -> Assets:
    """The assets that the new run keeps, such as a vocabulary. Refuses a run of another model or task."""
    if warm.config.model != config.model or warm.config.task is not config.task:
        raise UserError(
            f"cannot warm-start {config.model} on {config.problem} from {warm.name}, "
            f"which is {warm.config.model} on {warm.config.problem}"
        )
    return config.task.inherited(warm.assets)


def weights_digest(warm: Opened) -> str:
    """What tells one start from another, wherever it is kept."""
    return storage.digest({name: zlib.crc32(array.tobytes()) for name, array in warm.arrays.items()})


@dataclasses.dataclass(frozen=True)
class _Adoption:
    """`Task.adopt` as a key, so that a second start of the same kind compiles nothing."""

    task: Task
    assets: Assets = dataclasses.field(hash=False)

    def apply(self, fresh: Variables, source: Variables) -> Variables:
        return self.task.adopt(fresh, source, self.assets)


def warm_state(warm: Opened, config: Config, assets: Assets, trainer: Trainer) -> TrainState:
    """A first state that has the other run's weights, and a fresh optimiser."""
    fresh, devices = dataclasses.replace(trainer.init(), carry=None, average=None), trainer.devices
    adopt = devices.cached_jit(_Adoption.apply, _Adoption(config.make_task(assets), warm.assets))
    is_sharded = config.hparams[ShardingHParams].fully_sharded
    source = warm.on_mesh(warm.task, devices.mesh, fully_sharded=is_sharded)
    variables = adopt(fresh.variables, source)
    try:
        check_fit(flatten(variables), fresh.variables)
    except UserError as error:
        raise UserError(f"cannot warm-start from {warm.name}: {error}") from None
    log.info("starting from the weights of step %d of %s", warm.step, warm.name)
    return trainer.from_arrays(flatten(dataclasses.replace(fresh, variables=variables)))

"""Samples text from a language model. Each sample starts with its prompt.

Example:
  jaxspeech generate --run=run --prompt='ROMEO:' --length=300 --temperature=0.8 --top_p=0.95
"""

from absl.flags import FlagValues

from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Program
from jaxspeech.errors import UserError

program = Program(__doc__)
shared_flags.define_run(program)
program.string("prompt", "", "The text to carry on from.")
program.integer("length", 200, "Tokens to add.")
program.string("output", None, "A file to write, in place of standard output.")
program.number("temperature", None, "Below 1 is safer, and 0 always takes the likeliest token. By default 1.")
program.integer("top_k", None, "Draw from this many likeliest tokens.")
program.number("top_p", None, "Draw from the fewest likeliest tokens that have this much probability.")
program.integer("seed", None, "The same seed gives the same text. By default 0.")
program.flags["random_seed"] = program.flags["seed"]
program.integer("num_samples", None, "Samples to draw, in batches. A line of dashes stands between them.")
program.string("decode_hparams", "", "The same options in one flag, and batch_size.")

_OPTIONS = ("temperature", "top_k", "top_p", "seed", "num_samples")


def action(flags: FlagValues, paths: list[str]) -> None:
    from jaxspeech import storage
    from jaxspeech.hparams import as_mapping

    options = {name: flags[name].value for name in _OPTIONS if flags[name].value is not None}
    for name in options.keys() & as_mapping(flags.decode_hparams).keys():
        raise UserError(f"{name} is given twice: as a flag and in --decode_hparams")
    output = storage.absolute(flags.output) if flags.output else None
    if output and (output.is_dir() or not output.parent.exists()):
        raise UserError(f"--output={flags.output} must be a file in a folder that exists")
    samples = shared_flags.load_run(flags).generate(
        flags.prompt, length=flags.length, **options, **as_mapping(flags.decode_hparams)
    )
    text = f"\n{'-' * 40}\n".join(samples) + "\n"
    if output:
        storage.write_atomically(output, text)
    else:
        print(text, end="")

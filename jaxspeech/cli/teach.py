"""Makes a detector for typed phrases, from synthesised voices and any recordings that you give.

In --data_dir, a folder named for a phrase holds takes of it. _negatives_ may hold other speech and false
alarms, and _background_noise_ the sound of your room. It prints what to expect of each phrase.

Examples:
  jaxspeech teach "hey computer" --output_dir=run
  jaxspeech teach "lights on" "lights off" --data_dir=takes --keep=run --output_dir=more
"""

import jaxspeech
from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Flags, Program, pick

program = Program(__doc__, takes_paths=True)
program.string("output_dir", None, "The new run folder.", required=True)
program.string("data_dir", None, "Your recordings. Without any, a phrase is taught from its spelling.")
program.string("keep", None, "An earlier run, whose words the new one hears too.")
program.integer("random_seed", 0, "Decides the examples, except for the voices' own variation.")
shared_flags.define_user_code(program)


def action(flags: Flags, paths: list[str]) -> None:
    jaxspeech.teach(paths, **pick(flags, "output_dir", "data_dir", "keep", "random_seed"))

"""Trains a detector on synthesised speech, scores it, and draws what it hears. It downloads nothing.

Example:
  jaxspeech demo --output_dir=demo
"""

import logging
import tempfile

import jaxspeech
from jaxspeech import storage
from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Flags, Program

log = logging.getLogger(__name__)

_PICTURE, _STEPS = "jaxspeech_demo.png", 400

program = Program(__doc__)
program.string("output_dir", None, f"Where to keep everything. By default only {_PICTURE} is kept.")
shared_flags.define_user_code(program)

_NEXT = """
To do the same on real recordings, put them in a folder for each word (clips/yes/one.wav), then:
  jaxspeech train --problem=keywords --data_dir=clips --output_dir=run '--hparams=words=[yes,no]'
  jaxspeech evaluate --run=run --split=test
  jaxspeech predict --run=run new.wav"""


def action(flags: Flags, paths: list[str]) -> None:
    from jaxspeech import plots
    from jaxspeech.data import demo

    said, sound = demo.recording()
    with tempfile.TemporaryDirectory() as scratch:
        folder = storage.absolute(flags.output_dir or scratch)
        log.info("learning to hear %s among other words, from synthesised voices", ", ".join(demo.KEYWORDS))
        demo.write_clips(folder / "clips")
        sound.save(folder / "new_voice.wav")
        run = jaxspeech.train(
            problem="keywords",
            data_dir=folder / "clips",
            output_dir=folder / "run",
            hparams={"words": demo.KEYWORDS},
            train_steps=_STEPS,
        )
        scores = run.evaluate("test")
    print(f"Scored on {scores['examples']} synthesised clips that training never heard.")
    print(f"accuracy: {scores['accuracy']:.2f}")
    print(f"A new voice says: {', '.join(said)}.")
    detector = run.detector(0.7)  # Below the stored threshold, since so short a run is less sure of itself.
    for event in detector.listen([sound.samples]):
        print(f"heard {event.label!r} at {event.start:.1f} s ({event.score:.2f})")
    picture = storage.absolute(flags.output_dir or ".") / _PICTURE
    storage.write_atomically(picture, plots.detections(detector, sound.samples).png())
    print(f"{_NEXT}\n\nSee what it heard in {picture}")

"""Turns speech into text or subtitles, for audio and video files of any length.

`text` and `json` are a line for each file; folders are searched. An unreadable file is named, the rest are
still transcribed, and the exit status is 2.

Examples:
  jaxspeech transcribe meeting.m4a
  jaxspeech transcribe --run=hf:openai/whisper-small --language=de --format=srt film.mkv > film.srt
  jaxspeech transcribe --format=vtt --output_dir=subtitles lectures/
"""

from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Flags, Program, print_error
from jaxspeech.config.hparams import as_mapping
from jaxspeech.errors import UserError

program = Program(__doc__, takes_paths=True)
shared_flags.define_run(program, default="hf:openai/whisper-base")
program.string("format", "text", "text, json (with the times of segments and words), srt or vtt.")
program.string("language", None, "The spoken language, such as de or German. By default it is detected.")
program.switch("translate", False, "Write English, whatever is spoken.")
program.string("prompt", None, "Text that the model reads first: names and terms to spell, or a style.")
program.string("output_dir", None, "Write a file here for each recording, and print nothing.")
program.string("decode_hparams", "", "Further options, as in beam_size=5.")
shared_flags.define_devices(program)


def action(flags: Flags, paths: list[str]) -> int:
    from jaxspeech.runs.run import opened
    from jaxspeech.tasks.transcription import output

    options = dict(as_mapping(flags.decode_hparams))
    given = {"language": flags.language, "task": flags.translate and "translate", "prompt": flags.prompt}
    for name in (name for name, value in given.items() if value):
        if name in options:
            raise UserError(f"{name} is given twice: as a flag and among the decode hparams")
        options[name] = given[name]
    names = output.recordings(paths)
    write = output.writer(names, flags.format, flags.output_dir)
    transcriber, rest = opened(shared_flags.load_run(flags)).transcriber(options)
    status = 0
    for draft in transcriber.from_files(names, rest):
        write(draft)
        if isinstance(draft.result, UserError):
            print_error(draft.result)
            status = 2
    return status

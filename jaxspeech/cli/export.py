"""Writes a folder for serving without jaxspeech, and checks it against the run.

Examples:
  jaxspeech export --run=run --format=onnx --output=served
  jaxspeech export --run=run --format=safetensors --output=weights
"""

from jaxspeech.cli import shared_flags
from jaxspeech.cli.program import Flags, Program, pick

program = Program(__doc__)
shared_flags.define_run(program)
program.string("format", "stablehlo", "stablehlo, onnx, saved_model, or safetensors for the weights alone.")
program.string("output", None, "A new or empty folder, or an earlier export to replace.", required=True)
program.alias("export_dir", "output")
program.integer("problem_idx", 0, "Which of the run's problems, if it has several.")
program.string("quantize", None, "int8, for a keyword run in ONNX: smaller files, which are scored first.")
program.string("data_dir", None, "The data to score those on. By default the run's own.")


def action(flags: Flags, paths: list[str]) -> None:
    format = "onnx" if flags.quantize and not flags["format"].present else flags.format
    options = pick(flags, "problem_idx", "quantize", "data_dir")
    shared_flags.load_run(flags).export(format, flags.output, **options)

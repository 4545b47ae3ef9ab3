"""What `teach` found out about a phrase. A taught run stores it, as the asset `teaching`."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Verdict:
    """All figures are from audio that was held out, in made-up rooms.

    Attributes:
      label: The phrase as it was typed.
      sounds: How it is said, in IPA.
      synthesised_recall: The share that fires of the phrase in synthesised voices.
      recall: The same for the user's takes, if any were held out.
      held_out_takes: How many were.
      near_misses: The share that fires of its synthesised parts, and of phrases that sound like it.
      false_alarms_per_hour: An estimate, from the highest scores in other sound.
      minutes: The length of that sound: the `synthesised` speech, and the user's `own`.
      files: For each file of takes, its `seconds`, the parts that were `used`, and an `outline` to draw.
      warnings: Anything else that the user should know.
    """

    label: str
    sounds: str
    synthesised_recall: float
    recall: float | None
    held_out_takes: int
    near_misses: float
    false_alarms_per_hour: float
    minutes: dict[str, float]
    files: dict[str, dict[str, Any]]
    warnings: list[str]

    def figures(self) -> list[tuple[str, str]]:
        rows = [("recall", f"{self.synthesised_recall:.0%} on synthesised voices; real ones are harder")]
        if self.recall is not None:
            rows.append(
                (
                    "",
                    f"{self.recall:.0%} on your {self.held_out_takes} held-out take(s), in several rooms",
                )
            )
        rate = "under 0.1" if self.false_alarms_per_hour < 0.1 else f"about {self.false_alarms_per_hour:.2g}"
        own = f" and {self.minutes['own']:.1f} of your own sound" if self.minutes["own"] else " alone"
        basis = f"estimated from {self.minutes['synthesised']:.0f} minutes of synthesised speech{own}"
        rows.append(("false alarms", f"{rate} an hour, {basis}"))
        rows.append(("near misses", f"{self.near_misses:.0%} fire, of synthesised parts and sound-alikes"))
        return rows + [("warning", warning) for warning in self.warnings]

    def used(self, name: str) -> str:
        spans = ", ".join(f"{start:.2f} to {end:.2f}" for start, end in self.files[name]["used"])
        return f"{spans or 'nothing'} of {self.files[name]['seconds']:.2f} s"

    def as_text(self) -> str:
        rows = [("used", f"{name}: {self.used(name)}") for name in self.files] + self.figures()
        return "\n".join(
            [f"{self.label!r}, said /{self.sounds}/", *(f"  {key:14}{text}" for key, text in rows)]
        )

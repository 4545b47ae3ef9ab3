"""The recipe of the keyword model that ships in the package. `docs/pretrained.md` has its commands."""

"""The program, model and fake toolchain that the tests of the cache share."""

import stanirt as si

PROGRAM_NAME = "integrated_binomial"
# The model of DEFINE_MODEL_SCRIPT.
MODEL = si.StudentAbility([1, 0, 10, 4, 7], 10)


def create_fake_cmdstan(directory, version):
    directory.mkdir(parents=True)
    (directory / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    return directory

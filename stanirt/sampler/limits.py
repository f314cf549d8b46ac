"""Check before sampling that a run fits in the available memory and disk space."""

import shutil
import tempfile
from dataclasses import dataclass

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_bytes
from stanirt.runtime.resources import get_available_memory
from stanirt.sampler.chains import MAX_BRANCHES
from stanirt.spec.model_spec import ModelSpec

# Bytes per draw of one parameter. The main effects are written once, and stored in single
# precision. The other parameters are written both raw and transformed, in double precision.
CSV_BYTES_PER_MAIN_EFFECT = 10
CSV_BYTES_PER_OTHER_PARAMETER = 26
ARRAY_BYTES_PER_MAIN_EFFECT = 4
ARRAY_BYTES_PER_OTHER_PARAMETER = 16
# The working memory of one Stan process.
PROCESS_BYTES_PER_ROW = 400
PROCESS_BYTES_PER_MAIN_EFFECT = 200


@dataclass(frozen=True)
class ResourceEstimate:
    """Upper estimates of a run's peak memory and disk usage, in bytes."""

    memory: int
    disk: int

    @classmethod
    def from_spec(
        cls, spec: ModelSpec, chains: int, draws: int, cores: int, writes_main_effects: bool = True
    ) -> ResourceEstimate:
        main_count, other_count = _count_output_parameters(spec)
        main_count *= writes_main_effects
        csv_bytes = draws * (
            CSV_BYTES_PER_MAIN_EFFECT * main_count + CSV_BYTES_PER_OTHER_PARAMETER * other_count
        )
        array_bytes = draws * (
            ARRAY_BYTES_PER_MAIN_EFFECT * main_count + ARRAY_BYTES_PER_OTHER_PARAMETER * other_count
        )
        process_bytes = 0
        if not spec.is_integrated:
            process_bytes += PROCESS_BYTES_PER_ROW * len(spec.frame)
            process_bytes += PROCESS_BYTES_PER_MAIN_EFFECT * main_count

        active_chain_count = min(chains, 2 * cores)
        # cmdstanpy reads a chain's entire CSV file into memory to validate it.
        validation_memory = min(chains, cores) * csv_bytes
        conversion_memory = active_chain_count * array_bytes
        sampling_memory = cores * process_bytes + validation_memory + conversion_memory
        loading_memory = (chains + 1) * array_bytes
        return cls(
            memory=max(sampling_memory, loading_memory),
            disk=active_chain_count * csv_bytes + chains * array_bytes,
        )

    def validate_available(self) -> None:
        """Raise `StanirtError` if the estimate exceeds the available memory or disk space."""
        hint = "Reduce draws=, chains= or cores=, or fit a subsample and score the remaining data"
        available_memory = get_available_memory()
        if self.memory > available_memory:
            raise StanirtError(
                f"This fit requires about {format_bytes(self.memory)} of memory, but "
                f"{format_bytes(available_memory)} is available. {hint}."
            )
        temporary_directory = tempfile.gettempdir()
        available_disk = shutil.disk_usage(temporary_directory).free
        if self.disk > available_disk:
            raise StanirtError(
                f"This fit requires about {format_bytes(self.disk)} of disk space in "
                f"{temporary_directory}, but {format_bytes(available_disk)} is free. {hint}, or "
                "set TMPDIR to a directory on a larger file system."
            )


def limit_cores_to_memory(
    spec: ModelSpec, chains: int, draws: int, cores: int, writes_main_effects: bool = True
) -> int:
    """Return how many of `cores` a run can use within the available memory.

    Only cores beyond one per chain are given up. Raise `StanirtError` if that is not sufficient.
    """
    min_cores = min(cores, chains)
    max_cores = min(cores, chains * MAX_BRANCHES)
    ResourceEstimate.from_spec(
        spec, chains, draws, min_cores, writes_main_effects
    ).validate_available()
    for core_count in range(max_cores, min_cores, -1):
        estimate = ResourceEstimate.from_spec(spec, chains, draws, core_count, writes_main_effects)
        if estimate.memory <= get_available_memory():
            return core_count
    return min_cores


def _count_output_parameters(spec: ModelSpec) -> tuple[int, int]:
    """Return the numbers of main effects and of other values in one draw of Stan's output."""
    effect_counts = [] if spec.is_integrated else list(map(spec.count_effects, spec.groups))
    # A model with a residual SD uses the marginal kernel, which has no main effects.
    main_count = max(effect_counts, default=0) if spec.priors.sigma is None else 0
    coefficient_count = sum(term.free_count for term in spec.population)
    other_effect_count = sum(effect_counts) - main_count
    covariance_entry_count = sum(len(group.columns) for group in spec.groups) ** 2
    statistic_count = 10  # lp__, divergent__ and so on
    other_count = coefficient_count + other_effect_count + covariance_entry_count + statistic_count
    return main_count, other_count

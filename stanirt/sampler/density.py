"""Evaluation of a compiled program's log density and gradient, by a worker process."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.runtime.deadline import Deadline
from stanirt.runtime.pool import JobFailed, pool


class DensityError(StanirtError):
    """A program's log density or gradient is undefined at some point."""


@dataclass(frozen=True)
class DensityEvaluator:
    """An executable, and the resources that its evaluations may use."""

    executable: Path
    cores: int
    deadline: Deadline

    def evaluate(self, data_texts: Sequence[str], points: np.ndarray) -> np.ndarray:
        """Return the log density and then the gradient, as data sets by points by values.

        `data_texts` are JSON documents, and the rows of `points` are unconstrained parameters.
        """
        part_count = min(max(1, self.cores // len(data_texts)), len(points))
        with pool.borrow_worker() as (worker, directory):
            point_paths = [directory / f"points{index}.json" for index in range(part_count)]
            for path, part in zip(point_paths, np.array_split(points, part_count), strict=True):
                path.write_text(json.dumps({"params_r": part.tolist()}))
            files = []
            for index, text in enumerate(data_texts):
                data_path = directory / f"data{index}.json"
                data_path.write_text(text)
                files += [
                    {"data": str(data_path), "points": str(path), "output": f"{path}.{index}.csv"}
                    for path in point_paths
                ]
            job = {
                "task": "evaluate",
                "executable": str(self.executable),
                "cores": self.cores,
                "files": files,
            }
            try:
                worker.run(job, "preparing the model", self.deadline)
            except JobFailed as error:
                raise DensityError(f"Stan could not evaluate the log density. {error}") from None
            # The header is the one line that starts with "lp__".
            parts = [
                np.loadtxt(paths["output"], delimiter=",", comments=["#", "lp__"], ndmin=2)
                for paths in files
            ]
        values = np.concatenate(parts)
        if not np.isfinite(values).all():
            raise DensityError("The log density is not finite near the posterior mode.")
        return values.reshape(len(data_texts), len(points), -1)

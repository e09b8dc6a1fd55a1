"""The log-likelihood of each subject and transition."""

import numpy as np

from bayes_ms.design.assembly import Assembly
from bayes_ms.design.model_design import Design


class Pointwise:
    """Gives each (subject, transition) an offset of its own in theta. At zero it changes nothing,
    and the slope of the integrated intensity in it is that pair's expected number of events.

    Subjects are in the order of `data.ids`. Frailties are conditioned on. Of transitions that
    markers drive, `terms` has only the part of the event terms that is free of them.
    """

    def __init__(self, design: Design, refinement: int = 1) -> None:
        data, self._n_theta = design.data, design.n_theta
        subject = np.unique(data.rows["subject"].to_numpy(), return_inverse=True)[1]
        self.shape = data.n_subjects, len(data.graph.transitions)
        self._size = self.shape[0] * self.shape[1]

        def offsets(k: int, positions: np.ndarray) -> list[np.ndarray]:
            own = self._n_theta + subject[positions] * self.shape[1] + k
            return [*design.clusters.offsets(k, positions), own]

        curves = design.curves_with(offsets)
        self._assembly = assembly = Assembly(curves, design, self._n_theta + self._size, refinement)
        assembly.likelihood.parts.pop("joint", None)
        self._cell = subject[assembly.event_positions] * self.shape[1] + assembly.event_transitions
        self.events = np.bincount(self._cell, minlength=self._size).reshape(self.shape)

    def terms(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The summed event terms and the expected events, each (subjects, transitions)."""
        padded, assembly = (
            np.pad(theta, (0, self._n_theta + self._size - len(theta))),
            self._assembly,
        )
        slopes = assembly.likelihood.value_and_gradient(padded)[1][self._n_theta :]
        at_events = np.bincount(self._cell, assembly.event_terms(padded), self._size)
        return at_events.reshape(self.shape), self.events - slopes.reshape(self.shape)

    def log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """By subject. Under a Cox baseline it is no density, but its slopes are score residuals."""
        at_events, expected = self.terms(theta)
        return np.asarray((at_events - expected).sum(axis=1))

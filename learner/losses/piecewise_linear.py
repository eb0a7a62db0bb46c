"""What hinge and quantile loss share: each is two straight lines that meet at score = y."""

from terafit.learner.losses.base import Loss


class PiecewiseLinear(Loss):
    """A loss of two straight lines that meet at score = y. A subclass gives their slopes as its `dual_range`."""

    kinked = has_conjugate = closed_form_dual = True

    def derivatives(self, y: float, score: float) -> tuple[float, float, float]:
        left, right = self.dual_range(y)
        gradient = left if score < y else right if score > y else 0.0
        return gradient * (score - y), gradient, 0.0

    def online_step(self, y: float, score: float, gradient: float, time: float) -> float:
        left, right = self.dual_range(y)
        return min(max(y - score, -right * time), -left * time)

    def conjugate(self, y: float, dual: float) -> float:
        return dual * y

    def dual_step(self, y: float, score: float, dual: float, step: float) -> float:
        """Takes the closed-form step, with a tiny quadratic term that avoids 0/0 for a row without features."""
        return self._quadratic_dual_step(y, score, dual, step, 1e-300)

    def typical_hessian(self, mean_label: float, score_unit: float) -> float:
        return 0.5 / score_unit

"""The champion-challenger gate, which selects the model to publish from the hold-out results."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nightshelf.evaluation.metrics import HoldoutResult, Targets
from nightshelf.schemas.metrics import Metrics
from nightshelf.schemas.settings import GateSettings

# The family-wise error rate over all challengers of a run.
_SIGNIFICANCE_LEVEL = 0.05
_MIN_CONCENTRATED_FRACTION = 0.5  # of the events, on the items that `least_coverage` asks for
_CHAMPION_RETAINED_PREFIX = "it is the champion, and"


@dataclass(frozen=True)
class GateDecision:
    """The name of the selected model, and a clause for users that explains the selection."""

    winner: str
    reason: str


@dataclass(frozen=True)
class _NdcgDifference:
    """A challenger's mean NDCG minus the champion's, with the half-width of its confidence interval."""

    mean: float
    margin: float


def select_winner(
    results: Mapping[str, HoldoutResult], popularity: Metrics, champion: str | None, settings: GateSettings
) -> GateDecision:
    """Select the model to publish.

    Args:
        results: Each candidate model's result on the same hold-out users, by name. The first entry wins a tie.
        popularity: The popularity baseline's metrics on those users. A model must exceed its NDCG.
        champion: The name of the current champion's model. If it is in `results`, only a significantly better
            challenger replaces it.
    """
    ranking = sorted(results, key=lambda name: -results[name].metrics.ndcg)
    violations = {}
    for name in ranking:
        if violation := _find_threshold_violation(results[name], popularity, settings):
            violations[name] = violation
    eligible = [name for name in ranking if name not in violations]
    best = ranking[0]
    user_count = popularity.users

    if len(ranking) == 1:
        caveat = f", though it {violations[best]}" if violations and user_count else ""
        return GateDecision(best, f"it was the only candidate{caveat}")
    if champion and champion in results:
        challengers = [name for name in eligible if name != champion]
        return _compare_with_champion(champion, challengers, results, settings)
    if not user_count:
        return GateDecision(best, "the log is too small to hold anything out, and it is the simplest model")

    winner = eligible[0] if eligible else best
    best_other = next(name for name in ranking if name != winner)
    scores = f"{results[winner].metrics.ndcg:.4f} against {results[best_other].metrics.ndcg:.4f} for {best_other}"
    if winner != best:
        reason = f"it was the best model that met the thresholds: {scores}, which {violations[best_other]}"
        return GateDecision(winner, reason)
    caveat = f", though it {violations[winner]}" if winner in violations else ""
    return GateDecision(winner, f"it had the best hold-out NDCG over {user_count:,} users, {scores}{caveat}")


def is_demand_concentrated(targets: Targets, item_count: int, settings: GateSettings) -> bool:
    """Return whether `least_coverage` of the items are most of the targets, so that good lists cover few."""
    # An item with one target says nothing, because a small hold-out has few targets in all.
    top_counts = targets.items.bincount().sort(descending=True).values[: int(settings.least_coverage * item_count)]
    return int(top_counts[top_counts > 1].sum()) > _MIN_CONCENTRATED_FRACTION * len(targets.items)


def _compare_with_champion(
    champion: str, challengers: list[str], results: Mapping[str, HoldoutResult], settings: GateSettings
) -> GateDecision:
    """Keep `champion` unless a paired t-test favors one of `challengers`, which are sorted by descending NDCG."""
    user_count = results[champion].metrics.users
    if user_count < settings.least_users:
        reason = (
            f"{user_count:,} hold-out users are too few to replace it (least_users is {settings.least_users:,})"
        )
        return GateDecision(champion, f"{_CHAMPION_RETAINED_PREFIX} {reason}")
    if not challengers:
        return GateDecision(champion, f"{_CHAMPION_RETAINED_PREFIX} no challenger met the thresholds")

    from scipy.special import stdtrit  # a slow import, which the training steps do not need

    # A two-sided test with the Bonferroni correction.
    critical_value = stdtrit(user_count - 1, 1 - _SIGNIFICANCE_LEVEL / (len(results) - 1) / 2)
    margin_factor = critical_value / user_count**0.5
    differences = {}
    for name in challengers:
        by_user = np.subtract(results[name].ndcg_by_user, results[champion].ndcg_by_user)
        differences[name] = _NdcgDifference(by_user.mean(), margin_factor * by_user.std(ddof=1))
    significant = [name for name, difference in differences.items() if difference.mean > difference.margin]
    best = significant[0] if significant else challengers[0]
    evidence = f"NDCG {differences[best].mean:+.4f} ± {differences[best].margin:.4f} over {user_count:,} users"

    if not significant:
        reason = f"the best challenger, {best}, was not significantly better: {evidence}"
        return GateDecision(champion, f"{_CHAMPION_RETAINED_PREFIX} {reason}")
    if settings.approval:
        reason = f"{best} waits for approval though it is better ({evidence})"
        instruction = f"`nightshelf promote --model {best}` approves it"
        return GateDecision(champion, f"{_CHAMPION_RETAINED_PREFIX} {reason}; {instruction}")
    return GateDecision(best, f"it was significantly better than the champion, {champion}: {evidence}")


def _find_threshold_violation(result: HoldoutResult, popularity: Metrics, settings: GateSettings) -> str | None:
    """Describe the first minimum requirement that `result` fails, or return None."""
    if result.metrics.ndcg <= popularity.ndcg:
        return "was no better than popularity"
    if result.relative_coverage < settings.least_coverage:
        return f"covered under {settings.least_coverage:.1%} of the catalogue"
    return None

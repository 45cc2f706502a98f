"""The emulator with each outcome's body taken as normal, so that sums over rows are products."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from botorch_bed.core.clock import check_time

if TYPE_CHECKING:
    from botorch_bed.critics.emulator.network import Emulator

_LEAST_LOG_SHARE = -30.0


class Moments(NamedTuple):
    """One outcome, for n thetas and G rows, each `n x G` after any leading dimension.

    `centre` and `variance` are those of the body, less what earlier outcomes explain with these
    `slopes`. `log_shares` holds the atoms and then the body, or is `None` if there are no atoms.
    """

    centre: Tensor
    variance: Tensor
    slopes: Tensor
    log_shares: Tensor | None


def moments(emulator: "Emulator", warped: Tensor, rows: Tensor) -> list[Moments]:
    """Of each outcome, at `n x p` warped thetas and `G x d` rows."""
    found: list[Moments] = []
    centres: list[Tensor] = []
    outputs = emulator.on_grid(warped, rows).split(emulator.sizes)
    for index, (head, own) in enumerate(zip(emulator.heads, outputs, strict=True)):
        check_time()
        log_weights, means, scales = head.body(own)
        weights = log_weights.exp()
        centre = (weights * means).sum(0)
        variance = (weights * (scales**2 + (means - centre) ** 2)).sum(0)
        if head.step:
            values = emulator.y_warp.inverse(centre.detach()[..., None])
            variance = variance + emulator.floors(values)[..., index] ** 2
        log_shares = head.log_shares(own).clamp_min(_LEAST_LOG_SHARE) if head.atoms else None
        slopes = own[head.size : head.size + index].mean(1, keepdim=True)
        explained = sum(slope * other for slope, other in zip(slopes, centres, strict=True))
        centres.append(centre)
        found.append(Moments(centre - explained, variance, slopes, log_shares))
    return found


def geometry(outcomes: list[Moments]) -> tuple[Tensor, Tensor]:
    """As `RowSurrogate.geometry`."""
    positions: list[Tensor] = []
    metrics: list[Tensor] = []
    for centre, variance, _, log_shares in outcomes:
        share = torch.ones_like(centre)
        if log_shares is not None:
            roots = (log_shares / 2).exp()
            positions += list(2 * roots)
            metrics += [share] * len(roots)
            share = roots[-1] ** 2
        positions += [centre, variance.log() / 2]
        metrics += [share / variance, 2 * share]
    return torch.stack(positions, -1), torch.stack(metrics, -1)


def natural_parameters(outcomes: list[Moments]) -> Tensor:
    """`n x G x f`, whose product with a row's `statistics` is its log-likelihood."""
    columns: list[Tensor] = []
    for centre, variance, _, log_shares in outcomes:
        mean, precision = centre.double(), 1 / variance.double()
        constant = (precision.log() - precision * mean**2) / 2
        if log_shares is not None:
            columns += list(log_shares[:-1].double())
            constant = constant + log_shares[-1]
        columns += [constant, precision * mean, -precision / 2]
    return torch.stack(columns, -1)


def statistics(emulator: "Emulator", outcomes: list[Moments], y: Tensor, which: Tensor) -> Tensor:
    """`n x G x f` sums over `n x q x m` outcomes, of which row i was taken at row `which[i]`."""
    columns: list[Tensor] = []
    warped = emulator.y_warp(y.nan_to_num(0.0)).masked_fill(y.isnan(), 0.0).unbind(2)
    for index, (head, own) in enumerate(zip(emulator.heads, outcomes, strict=True)):
        value = warped[index] - sum(map(torch.mul, own.slopes[..., which], warped))
        body = torch.ones_like(value)
        if head.atoms:
            *atoms, body = one_hot(head.classify(y[..., index]), len(head.atoms) + 1).unbind(2)
            columns += atoms
        columns += [body, body * value, body * value**2]
    sums = y.new_zeros(len(columns), len(y), outcomes[0].centre.shape[1])
    return sums.index_add(2, which, torch.stack(columns).double()).permute(1, 2, 0)
